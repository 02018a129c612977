"""Rendering of results as labeled boxes, masks and heat maps on a copy of the image."""

import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from refexp.escaping import escape_controls
from refexp.results import Description, HeatMap, Match
from refexp.visualization.fonts import select_font

# The colorblind-safe Okabe-Ito palette, brightened for contrast with dark text.
GREEN, ORANGE, BLUE, GRAY = "#2fd3a0", "#ffa62b", "#56b4e9", "#e4e4e4"
_COLORS = (GREEN, ORANGE, BLUE, "#f0e442", "#ee9ccb", "#ff7f50", "#b9a7ff")
_TEXT_COLOR = "#14181f"
_MASK_ALPHA = 115  # of 255
_LABEL_CHARACTERS, _LABEL_LINES = 34, 3

_Rectangle = tuple[float, float, float, float]


@dataclass(frozen=True)
class BoxAnnotation:
    box: Sequence[float] | None  # None draws only the label, in a corner.
    label: str
    color: str
    dashed: bool = False


def get_color(index: int) -> str:
    return _COLORS[index % len(_COLORS)]


def annotate_matches(matches: Sequence[Match]) -> list[BoxAnnotation]:
    annotations = []
    for index, match in enumerate(matches):
        if match.status == "absent":
            annotations.append(BoxAnnotation(None, f"absent: {match.phrase}", GRAY))
            continue
        prefix = "ambiguous: " if match.status == "ambiguous" else ""
        label = f"{prefix}{match.phrase} ({match.confidence:.0%})"
        annotations += [BoxAnnotation(box, label, get_color(index)) for box in match.boxes]
        if match.context:
            annotations.append(
                BoxAnnotation(match.context, "context", get_color(index), dashed=True)
            )
    return annotations


def annotate_descriptions(descriptions: Sequence[Description]) -> list[BoxAnnotation]:
    return [
        BoxAnnotation(d.box, d.text if d.unambiguous else f"{d.text} (?)", get_color(index))
        for index, d in enumerate(descriptions)
    ]


def annotate_heat_map(heat_map: HeatMap) -> list[BoxAnnotation]:
    context = (
        [BoxAnnotation(heat_map.context, "context", GRAY, dashed=True)] if heat_map.context else []
    )
    return [BoxAnnotation(heat_map.box, heat_map.phrase, GREEN), *context]


def overlay_heat_map(image: Image.Image, heat_map: HeatMap) -> Image.Image:
    """Blend `heat_map` over an RGB image, from dark blue (minimum) to yellow (maximum)."""
    values = np.array(heat_map.values)
    levels = Image.fromarray(((values - values.min()) / (np.ptp(values) or 1) * 255).astype("u1"))
    colors = ImageOps.colorize(levels, "#0d0887", "#f0f921", mid="#cc4778")
    return Image.blend(image, colors.resize(image.size, Image.Resampling.BICUBIC), 0.6)


def overlay_masks(
    image: Image.Image, masks: Iterable[tuple[str, tuple[int, int, NDArray[np.bool_]]]]
) -> Image.Image:
    """Return a copy of an RGB image tinted by each (color, (left, top, pixels)) in `masks`."""
    canvas = image.copy()
    for color, (left, top, pixels) in masks:
        canvas.paste(color, (left, top), Image.fromarray(pixels * np.uint8(_MASK_ALPHA)))
    return canvas


def draw_annotations(
    image: Image.Image,
    annotations: Sequence[BoxAnnotation],
    *,
    max_side: int | None = None,
    min_font_size: int = 12,
) -> Image.Image:
    """Return an annotated copy of an RGB image, downscaled so that no side exceeds `max_side`."""
    canvas = image.copy()
    if max_side:
        canvas.thumbnail((max_side, max_side))
    scale, drawer = canvas.width / image.width, ImageDraw.Draw(canvas)
    font_size = max(min_font_size, round((canvas.width * canvas.height) ** 0.5 / 34))
    boxes = [
        _scale_and_clip(annotation.box, scale, canvas.size) if annotation.box else None
        for annotation in annotations
    ]
    # Dashed boxes go underneath, and labels go on top of every box.
    for annotation, box in sorted(
        zip(annotations, boxes, strict=True), key=lambda row: not row[0].dashed
    ):
        if box:
            _draw_outline(drawer, box, annotation, width=round(font_size / 4.5))
    occupied: list[_Rectangle] = []
    for annotation, box in zip(annotations, boxes, strict=True):
        if annotation.label:
            size = round(font_size * 0.8) if annotation.dashed else font_size
            occupied.append(_draw_label(drawer, annotation, box, size, canvas.size, occupied))
    return canvas


def _scale_and_clip(box: Sequence[float], scale: float, size: tuple[int, int]) -> _Rectangle:
    x0, y0, x1, y1 = (
        min(max(value * scale, 0), side - 1) for value, side in zip(box, size * 2, strict=True)
    )
    return x0, y0, x1, y1


def _draw_outline(
    drawer: ImageDraw.ImageDraw, box: _Rectangle, annotation: BoxAnnotation, width: int
) -> None:
    x0, y0, x1, y1 = map(round, box)
    if not annotation.dashed:
        # A dark border keeps the line visible on a background of the same color.
        drawer.rectangle((x0 - 1, y0 - 1, x1 + 1, y1 + 1), outline=_TEXT_COLOR, width=width + 2)
        drawer.rectangle((x0, y0, x1, y1), outline=annotation.color, width=width)
        return
    dash, thickness = 3 * width, width - 1
    x_spans = [(x, min(x + dash, x1)) for x in range(x0, x1, 2 * dash)]
    y_spans = [(y, min(y + dash, y1)) for y in range(y0, y1, 2 * dash)]
    dashes = [(a, y, b, y + thickness) for a, b in x_spans for y in (y0, y1 - thickness)]
    dashes += [(x, a, x + thickness, b) for a, b in y_spans for x in (x0, x1 - thickness)]
    for left, top, right, bottom in dashes:
        drawer.rectangle(
            (left - 1, top - 1, right + 1, bottom + 1), annotation.color, outline=_TEXT_COLOR
        )


def _draw_label(
    drawer: ImageDraw.ImageDraw,
    annotation: BoxAnnotation,
    box: _Rectangle | None,
    font_size: int,
    size: tuple[int, int],
    occupied: Sequence[_Rectangle],
) -> _Rectangle:
    # An unescaped U+202E would reverse the confidence that follows the phrase.
    label = escape_controls(" ".join(annotation.label.split()))
    text, font = select_font(unicodedata.normalize("NFC", label), font_size)
    pad, character_width = max(2, font_size // 4), font.getlength(text) / max(1, len(text))
    columns = max(8, min(_LABEL_CHARACTERS, int(0.85 * size[0] / max(1, character_width))))
    text = textwrap.fill(text, columns, max_lines=_LABEL_LINES)
    # Measure with an ascender and a descender, so that all one-line labels have equal height.
    _, top, _, bottom = drawer.textbbox((0, 0), "\n".join("Ég" for _ in text.split("\n")), font)
    width, height = drawer.textbbox((0, 0), text, font)[2] + 2 * pad, bottom - top + 2 * pad
    rectangle = _find_label_rectangle(box or (pad, pad, pad, pad), width, height, size, occupied)
    drawer.rounded_rectangle(rectangle, pad, annotation.color, outline=_TEXT_COLOR)
    drawer.text((rectangle[0] + pad, rectangle[1] + pad - top), text, _TEXT_COLOR, font)
    return rectangle


def _find_label_rectangle(
    box: _Rectangle,
    width: float,
    height: float,
    size: tuple[int, int],
    occupied: Sequence[_Rectangle],
) -> _Rectangle:
    """Return the first rectangle along the edges of `box` that overlaps `occupied` least."""
    x0, y0, x1, y1 = box
    rows = [y0 - height, y0, y1, y1 - height, *(y0 + step * height for step in range(1, 8))]
    rectangles = []
    for y in rows:
        for x in (x0 - 1, x1 - width):
            left, top = max(0, min(x, size[0] - 1 - width)), max(0, min(y, size[1] - 1 - height))
            rectangles.append((left, top, left + width, top + height))
    return min(
        rectangles,
        key=lambda rectangle: sum(
            _compute_intersection_area(rectangle, other) for other in occupied
        ),
    )


def _compute_intersection_area(a: _Rectangle, b: _Rectangle) -> float:
    return max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
