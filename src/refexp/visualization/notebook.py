"""Rich display of results in Jupyter through `_repr_png_`."""

import io
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

from PIL import Image

from refexp.results import Drawable
from refexp.visualization import BoxAnnotation, draw_annotations

_MAX_SIDE = 800

Result = TypeVar("Result", bound=Drawable)
Annotator = Callable[[Sequence[Any]], list[BoxAnnotation]]


class NotebookRenderer:
    """Renders results on a shared thumbnail, because many results can outlive their scene.

    Outside IPython nothing can display them, so no image is retained.
    """

    def __init__(self, image: Image.Image | None) -> None:
        self._image = image if "IPython" in sys.modules else None

    def attach_renderers(self, results: list[Result], annotate: Annotator) -> list[Result]:
        """Attach a PNG renderer to each of `results`, and return a list that renders them all."""
        if self._image is None:
            return results
        render_png = partial(
            _render_png, self._thumbnail, self._thumbnail.width / self._image.width
        )
        for result in results:
            result.set_renderer(partial(render_png, annotate([result])))
        return _ResultList(results, lambda items: render_png(annotate(items)))

    @cached_property
    def _thumbnail(self) -> Image.Image:
        assert self._image is not None
        scale = min(1, _MAX_SIDE / max(self._image.size))
        width, height = (max(1, round(side * scale)) for side in self._image.size)
        return self._image.resize((width, height), reducing_gap=3)


class _ResultList(list[Result]):
    def __init__(self, results: list[Result], render_png: Callable[[list[Result]], bytes]) -> None:
        super().__init__(results)
        self._render = render_png

    def _repr_png_(self) -> bytes:
        return self._render(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def _render_png(image: Image.Image, scale: float, annotations: Sequence[BoxAnnotation]) -> bytes:
    scaled = [
        replace(annotation, box=annotation.box and [scale * v for v in annotation.box])
        for annotation in annotations
    ]
    file = io.BytesIO()
    draw_annotations(image, scaled).save(file, "PNG")
    return file.getvalue()
