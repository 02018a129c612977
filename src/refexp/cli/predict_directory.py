"""`find` and `detect` over a directory of images."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from refexp.cli import printing
from refexp.cli.drawing import Response, check_drawing_directory, draw_response, get_drawing_path
from refexp.data.formats.common.walking import is_image_file, walk_files
from refexp.errors import InputError
from refexp.images import open_image
from refexp.inference.requests import FindRequest
from refexp.inference.responses import run_find_request
from refexp.progress import console, track
from refexp.text import get_natural_sort_key

if TYPE_CHECKING:
    from refexp.inference.model import Model
    from refexp.inference.scene import Scene


def list_images(directory: Path) -> list[Path]:
    """Return the image files under `directory`, in natural order."""
    if not (image_paths := list(filter(is_image_file, walk_files(directory)))):
        raise InputError(f"{directory} holds no images")
    return sorted(image_paths, key=lambda path: list(map(get_natural_sort_key, path.parts)))


class ImageDirectory:
    """Construction validates the paths. An unreadable image is reported, and the run continues."""

    def __init__(self, directory: Path, drawing_directory: Path | None) -> None:
        self._directory, self._drawing_directory = directory, drawing_directory
        self._paths = list_images(directory)
        if drawing_directory:
            check_drawing_directory(drawing_directory)

    def print_responses(self, model: Model, run_request: Callable[[Scene], Response]) -> None:
        """Print a JSON line for each image, as soon as its response is ready."""
        unreadable_count = 0
        for path, scene in self._iter_scenes(model):
            if isinstance(scene, InputError):
                unreadable_count += 1
                document = {"error": str(scene)}
            else:
                self._draw(path, response := run_request(scene), scene)
                document = response.to_document()
            printing.print_json({"file": str(path), **document})
        self._check_unreadable_count(unreadable_count)

    def print_ranking(self, model: Model, request: FindRequest, count: int, as_json: bool) -> None:
        """Print the `count` images with the highest `presence_score` for the request's phrase."""
        ranking_request, responses = replace(request, masks=False, clarify=False), {}
        for path, scene in self._iter_scenes(model):
            if isinstance(scene, InputError):
                console.print(f"warning: {scene}")
            else:
                responses[path] = run_find_request(model.id, scene, ranking_request)
        paths = heapq.nlargest(
            count, responses, key=lambda p: responses[p].matches[0].presence_score
        )
        for path in paths:
            # Scenes are too large to keep, so the top images are encoded again if they need one.
            top_scene = None if request == ranking_request else model.encode(path)
            if top_scene:
                responses[path] = run_find_request(model.id, top_scene, request)
            self._draw(path, responses[path], top_scene)
            if as_json:
                printing.print_json({"file": str(path), **responses[path].to_document()})
        if not as_json:
            printing.print_ranking([(str(path), responses[path].matches[0]) for path in paths])
        self._check_unreadable_count(len(self._paths) - len(responses))

    def _iter_scenes(self, model: Model) -> Iterator[tuple[Path, Scene | InputError]]:
        scenes = track(_encode_images(model, self._paths), "Images", len(self._paths))
        return zip(self._paths, scenes, strict=True)

    def _draw(self, path: Path, response: Response, scene: Scene | None) -> None:
        if self._drawing_directory:
            target = get_drawing_path(self._drawing_directory, path.relative_to(self._directory))
            draw_response((scene and scene.image) or open_image(path), response, scene, target)

    def _check_unreadable_count(self, count: int) -> None:
        if count:
            raise InputError(f"{count} of {len(self._paths)} images cannot be read; see each error")


def _encode_images(model: Model, paths: Sequence[Path]) -> Iterator[Scene | InputError]:
    done_count = 0
    while done_count < len(paths):
        try:
            for scene in model.encode_all(paths[done_count:]):
                yield scene
                done_count += 1
        except InputError as error:
            if _is_readable(paths[done_count]):  # the model failed, not the image
                raise
            yield error
            done_count += 1


def _is_readable(path: Path) -> bool:
    try:
        open_image(path)
    except InputError:
        return False
    return True
