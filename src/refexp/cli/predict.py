"""`find`, `describe`, `detect` and `heatmap`: inference on images."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import refexp
from refexp.cli.options import (
    Bundle,
    Candidates,
    Device,
    InferenceMode,
    Json,
    Masks,
    PhraseStyle,
)
from refexp.errors import InputError
from refexp.results import serialize_heat_map

if TYPE_CHECKING:
    from PIL.Image import Image

    from refexp.cli.drawing import Response
    from refexp.inference.model import Model
    from refexp.inference.requests import SceneRequest
    from refexp.inference.scene import Scene

ImagePath = Annotated[Path, Argument(metavar="IMAGE", help="An image file.")]
ImageOrDirectory = Annotated[
    Path, Argument(metavar="IMAGE", help="An image file, or a directory of them.")
]
Boxes = Annotated[
    Path | None,
    Option(
        "--boxes",
        metavar="FILE",
        help="A JSON list of [x_min, y_min, x_max, y_max] candidates, or of "
        '{"box", "label", "score"}. Default: propose them.',
    ),
]
Drawing = Annotated[
    Path | None, Option("--draw", metavar="OUT.png", help="Draw the answers on a copy of IMAGE.")
]
Drawings = Annotated[
    Path | None,
    Option(
        "--draw",
        metavar="OUT",
        help="Draw the answers in an image file, or for a directory in a new directory.",
    ),
]


def find_phrases(
    image_path: ImageOrDirectory,
    phrases: Annotated[list[str], Argument(metavar="PHRASE", help="Put each in quotes.")],
    boxes_path: Boxes = None,
    among: Annotated[
        list[str] | None,
        Option(metavar="INDEXES", help="Choose only among these boxes, such as 2,5."),
    ] = None,
    clarify: Annotated[
        bool, Option("--clarify", help="Add a question when several objects fit.")
    ] = False,
    top_count: Annotated[
        int | None,
        Option("--top", metavar="N", min=1, help="Rank a directory's images, and show the best."),
    ] = None,
    masks: Masks = False,
    bundle: Bundle = None,
    as_json: Json = False,
    drawing_path: Drawings = None,
    candidates: Candidates = None,
    mode: InferenceMode = "accurate",
    device: Device = None,
) -> None:
    """Find the boxes that each phrase means. For a directory, print a JSON line per image."""
    from refexp.cli import printing
    from refexp.cli.predict_directory import ImageDirectory
    from refexp.inference.requests import FindRequest
    from refexp.inference.responses import run_find_request

    indexes = _parse_indexes("--among", among)
    request = FindRequest(phrases=phrases, among=indexes, masks=masks, clarify=clarify)
    load_model = partial(refexp.load, bundle, device=device, candidates=candidates, mode=mode)
    if top_count and (len(phrases) > 1 or not image_path.is_dir()):
        raise InputError("--top ranks the images of a directory, for one phrase")
    if top_count and clarify and not as_json:
        raise InputError("the table of --top has no questions; add --json, or remove --clarify")
    if top_count or not image_path.is_dir():
        _check_mask_output(masks, as_json, drawing_path)
    if image_path.is_dir():
        if boxes_path or among:
            raise InputError(f"{image_path} is a directory; --boxes and --among are for one image")
        directory, model = ImageDirectory(image_path, drawing_path), load_model()
        if top_count:
            directory.print_ranking(model, request, top_count, as_json)
        else:
            directory.print_responses(model, partial(run_find_request, model.id, request=request))
        return
    image, request = _read_inputs(request, image_path, boxes_path, drawing_path, candidates)
    _check_indexes("--among", indexes, request)
    response = _run_request(load_model(), image, request, run_find_request, drawing_path)
    if as_json:
        printing.print_json(response.to_document())
        return
    printing.print_matches(response.matches)
    for match, question in zip(response.matches, response.questions or (), strict=False):
        if question:
            printing.print_question(match, question)


def describe_objects(
    image_path: ImagePath,
    boxes_path: Boxes = None,
    targets: Annotated[
        list[str] | None,
        Option(
            "--target", metavar="INDEXES", help="Only these boxes, counted from 0, such as 2,5."
        ),
    ] = None,
    point: Annotated[
        str | None, Option(metavar="X,Y", help="Only the object at this pixel.")
    ] = None,
    style: PhraseStyle = "short",
    masks: Masks = False,
    bundle: Bundle = None,
    as_json: Json = False,
    drawing_path: Drawing = None,
    candidates: Candidates = None,
    mode: InferenceMode = "accurate",
    device: Device = None,
) -> None:
    """Write a phrase that singles out each box."""
    from refexp.cli import printing
    from refexp.inference.requests import DescribeRequest
    from refexp.inference.responses import run_describe_request

    _check_mask_output(masks, as_json, drawing_path)
    indexes = _parse_indexes("--target", targets)
    request = DescribeRequest(targets=indexes, point=_parse_point(point), style=style, masks=masks)
    image, request = _read_inputs(request, image_path, boxes_path, drawing_path, candidates)
    _check_indexes("--target", indexes, request)
    model = refexp.load(bundle, device=device, candidates=candidates, mode=mode)
    response = _run_request(model, image, request, run_describe_request, drawing_path)
    if as_json:
        printing.print_json(response.to_document())
    else:
        printing.print_descriptions(response.descriptions)


def detect_objects(
    image_path: ImageOrDirectory,
    classes: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Such as mug,kettle. Default: a fine-tuned model's own."),
    ] = None,
    threshold: Annotated[float, Option(metavar="SCORE", help="The lowest score to keep.")] = 0.25,
    boxes_path: Boxes = None,
    masks: Masks = False,
    bundle: Bundle = None,
    as_json: Json = False,
    drawing_path: Drawings = None,
    candidates: Candidates = None,
    mode: InferenceMode = "accurate",
    device: Device = None,
) -> None:
    """Detect every object of some classes. For a directory, print a JSON line per image."""
    from refexp.cli import printing
    from refexp.cli.predict_directory import ImageDirectory
    from refexp.inference.requests import DetectRequest
    from refexp.inference.responses import run_detect_request

    names = [name.strip() for value in classes for name in value.split(",")] if classes else None
    if names and "" in names:
        raise InputError(f"--classes takes names such as mug,kettle, not {','.join(names)!r}")
    request = DetectRequest(classes=names, threshold=threshold, masks=masks)
    load_model = partial(refexp.load, bundle, device=device, candidates=candidates, mode=mode)
    if image_path.is_dir():
        if boxes_path:
            raise InputError(f"{image_path} is a directory; --boxes is for one image")
        directory, model = ImageDirectory(image_path, drawing_path), load_model()
        directory.print_responses(model, partial(run_detect_request, model.id, request=request))
        return
    _check_mask_output(masks, as_json, drawing_path)
    image, request = _read_inputs(request, image_path, boxes_path, drawing_path, candidates)
    response = _run_request(load_model(), image, request, run_detect_request, drawing_path)
    if as_json:
        printing.print_json(response.to_document())
    else:
        printing.print_detections(response.detections)


def compute_heat_map(
    image_path: ImagePath,
    phrase: Annotated[str, Argument(metavar="PHRASE", help="Put it in quotes.")],
    context: Annotated[
        tuple[float, float, float, float] | None,
        Option(metavar="X_MIN Y_MIN X_MAX Y_MAX", help="Its box. Default: the whole image."),
    ] = None,
    boxes_path: Boxes = None,
    bundle: Bundle = None,
    as_json: Json = False,
    drawing_path: Drawing = None,
    candidates: Candidates = None,
    mode: InferenceMode = "accurate",
    device: Device = None,
) -> None:
    """Map where a phrase's target may lie, given the object that it mentions."""
    from refexp.cli import printing
    from refexp.cli.drawing import save_drawing
    from refexp.inference.requests import FindRequest
    from refexp.progress import console
    from refexp.visualization import annotate_heat_map, overlay_heat_map

    if not (drawing_path or as_json):
        raise InputError("say where the map should go: --draw OUT.png, or --json")
    request = FindRequest(phrases=[phrase])
    image, request = _read_inputs(request, image_path, boxes_path, drawing_path, candidates)
    if any(request.labels or ()) or request.scores:
        console.print(f"A heat map does not use the labels or scores of {boxes_path}.")
    model = refexp.load(bundle, device=device, candidates=candidates, mode=mode)
    heat_map = model.heat_map(image, phrase, context, request.boxes)
    if drawing_path:
        save_drawing(overlay_heat_map(image, heat_map), annotate_heat_map(heat_map), drawing_path)
    if as_json:
        printing.print_json(serialize_heat_map(model.id, image.size, heat_map))


def _run_request[Request: SceneRequest, Result: Response](
    model: Model,
    image: Image,
    request: Request,
    run_request: Callable[[str, Scene, Request], Result],
    drawing_path: Path | None,
) -> Result:
    from refexp.cli.drawing import draw_response

    scene = model.encode(image, request.boxes, request.labels, scores=request.scores)
    response = run_request(model.id, scene, request)
    if drawing_path:
        draw_response(image, response, scene, drawing_path)
    return response


def _read_inputs[Request: SceneRequest](
    request: Request,
    image_path: Path,
    boxes_path: Path | None,
    drawing_path: Path | None,
    candidates: str | None,
) -> tuple[Image, Request]:
    """Return the image, and `request` with the file's boxes, validated before the model loads."""
    from refexp.boxes import read_boxes
    from refexp.cli.drawing import check_drawing_path
    from refexp.images import open_image

    if boxes_path and candidates:
        raise InputError("--boxes gives the candidates, so --candidates has nothing to propose")
    if drawing_path:
        check_drawing_path(drawing_path, image_path, boxes_path)
    image = open_image(image_path)
    if boxes_path:
        boxes, labels, scores = read_boxes(boxes_path)
        request = replace(request, boxes=boxes, labels=labels, scores=scores)
    return image, request.check_against_image(image.size)


def _check_mask_output(masks: bool, as_json: bool, drawing_path: Path | None) -> None:
    if masks and not (as_json or drawing_path):
        raise InputError("say where the masks should go: --draw OUT.png, or --json")


def _parse_indexes(option: str, values: list[str] | None) -> list[int] | None:
    """Parse a repeatable option of comma-separated indexes."""
    if not values:
        return None
    try:
        return [int(part) for value in values for part in value.strip("[]").split(",")]
    except ValueError:
        raise InputError(f"{option} takes indexes such as 2,5, not {' '.join(values)!r}") from None


def _check_indexes(option: str, indexes: list[int] | None, request: SceneRequest) -> None:
    """Check `indexes` against given boxes. `Scene` checks those of proposed boxes."""
    for index in indexes or ():
        if request.boxes is not None and not 0 <= index < (count := len(request.boxes)):
            raise InputError(f"{option} {index}: there are {count} boxes, counted from 0")


def _parse_point(text: str | None) -> list[float] | None:
    if text is None:
        return None
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise InputError(f"--point takes a pixel such as 120,45, not {text!r}") from None
    return [x, y]
