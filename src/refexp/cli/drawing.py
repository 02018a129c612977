"""`--draw`: validation of its path, and rendering of a response to a file."""

from pathlib import Path
from typing import TYPE_CHECKING

from PIL.Image import Image

from refexp.cli.options import check_output_path
from refexp.errors import InputError
from refexp.files import write_atomically
from refexp.inference.responses import DescribeResponse, DetectResponse, FindResponse
from refexp.visualization import (
    BoxAnnotation,
    annotate_descriptions,
    annotate_matches,
    draw_annotations,
    get_color,
    overlay_masks,
)

if TYPE_CHECKING:
    from refexp.inference.scene import Scene

type Response = FindResponse | DescribeResponse | DetectResponse

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WEBP"}


def check_drawing_path(path: Path, *inputs: Path | None) -> None:
    check_output_path(path, *inputs)
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"--draw {path} must end in one of {', '.join(_FORMATS)}")


def check_drawing_directory(directory: Path) -> None:
    """Drawings have their images' names, so they could overwrite images in a used directory."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"--draw {directory} must be a new or empty directory")
    check_output_path(directory / "image.jpg")


def get_drawing_path(directory: Path, relative_path: Path) -> Path:
    suffix = "" if relative_path.suffix.lower() in _FORMATS else ".jpg"
    return directory / f"{relative_path}{suffix}"


def draw_response(image: Image, response: Response, scene: Scene | None, path: Path) -> None:
    """Save an annotated copy of `image`. `scene` is required if `response` has masks."""
    annotations, colored_indexes = _annotate_response(response)
    if response.masks is not None:
        assert scene is not None
        masks = ((color, scene.get_cutout(index)) for color, index in colored_indexes)
        image = overlay_masks(image, masks)
    save_drawing(image, annotations, path)


def save_drawing(image: Image, annotations: list[BoxAnnotation], path: Path) -> None:
    with write_atomically(path) as temporary_path:
        drawing = draw_annotations(image, annotations)
        drawing.save(temporary_path, _FORMATS[path.suffix.lower()], quality=92)


def _annotate_response(response: Response) -> tuple[list[BoxAnnotation], list[tuple[str, int]]]:
    """Return the annotations, and the (color, index) of each box that they show."""
    match response:
        case FindResponse(matches=matches):
            indexes = [(get_color(n), i) for n, match in enumerate(matches) for i in match.indexes]
            return annotate_matches(matches), indexes
        case DescribeResponse(descriptions=descriptions):
            indexes = [(get_color(n), d.index) for n, d in enumerate(descriptions)]
            return annotate_descriptions(descriptions), indexes
        case DetectResponse(detections=detections):
            labels = sorted({detection.label for detection in detections})
            colors = {label: get_color(n) for n, label in enumerate(labels)}
            annotations = [
                BoxAnnotation(d.box, f"{d.label} ({d.score:.0%})", colors[d.label])
                for d in detections
            ]
            return annotations, [(colors[d.label], d.index) for d in detections]
