"""Maps a table's header to column indexes."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Literal

# Header aliases in priority order, normalized by `normalize_header`.
_HEADERS = {
    "image": ("image", "imagepath", "imagefile", "imagename", "filename", "file", "path"),
    "phrase": ("phrase", "expression", "sentence", "caption", "description", "text", "phrases"),
    "category": ("category", "class", "label", "categoryname", "classname"),
    "split": ("split",),
    "crowd": ("crowd", "iscrowd"),
    "image_id": ("imageid",),
    "object_id": ("objectid", "boxid", "annotationid"),
    "id": ("id",),
    "phrase_id": ("phraseid",),
    "complete": ("complete",),
    "needs_review": ("needsreview",),
    "model_phrase": ("modelphrase",),
    "labelled_by": ("labelledby", "labeledby"),
    "confidence": ("confidence",),
    "score": ("score",),
}
# Each of these may also start with "box" or "bbox", and is then preferred.
_TOP_LEFT = (("xmin", "ymin"), ("minx", "miny"), ("left", "top"), ("xtl", "ytl"))
_BOTTOM_RIGHT = (("xmax", "ymax"), ("maxx", "maxy"), ("right", "bottom"), ("xbr", "ybr"))
_CENTER = (("cx", "cy"), ("xc", "yc"), ("xcenter", "ycenter"), ("centerx", "centery"))
_SIZE = (("w", "h"), ("width", "height"))
_IMAGE_SIZE = tuple(
    (prefix + width, prefix + height)
    for prefix in ("image", "img", "original", "")
    for width, height in _SIZE
)
_POINTS = tuple((f"x{number}", f"y{number}") for number in range(5))


@dataclass(frozen=True)
class Columns:
    indexes: dict[str, int]
    box: tuple[int, ...]
    layout: Literal["corners", "xywh", "centre", "points"]
    other_size: tuple[int, ...] = ()  # a second width and height: one of the two is the image's
    image_sizes: tuple[tuple[int, ...], ...] = ()  # the pairs that may state the image's size


def find_columns(header: list[str], phrase_field: str | None) -> Columns | None:
    """Return the column indexes, or None if `header` lacks an image column or box columns."""
    normalized = [normalize_header(cell) for cell in header]
    expected = _HEADERS | ({"phrase": (normalize_header(phrase_field),)} if phrase_field else {})
    named = {}
    for column, aliases in expected.items():
        if matches := [alias for alias in aliases if alias in normalized]:
            named[column] = normalized.index(matches[0])
    if "image" not in named:
        return None

    def find_pairs(
        aliases: tuple[tuple[str, str], ...], prefixes: tuple[str, ...] = ("bbox", "box", "")
    ) -> list[tuple[int, ...]]:
        return [
            (normalized.index(prefix + x), normalized.index(prefix + y))
            for prefix in prefixes
            for x, y in aliases
            if prefix + x in normalized and prefix + y in normalized
        ]

    build_columns = partial(Columns, named, image_sizes=tuple(find_pairs(_IMAGE_SIZE, ("",))))
    points, sizes, centers = find_pairs(_POINTS), find_pairs(_SIZE), find_pairs(_CENTER)
    bottom_right, top_left, xy = (
        find_pairs(_BOTTOM_RIGHT),
        find_pairs(_TOP_LEFT),
        find_pairs((("x", "y"),)),
    )
    if top_left and bottom_right:
        return build_columns(top_left[0] + bottom_right[0], "corners")
    if len(points) >= 2:
        return build_columns(sum(points, ()), "corners" if len(points) == 2 else "points")
    # A single numbered point is the bottom right if x and y exist, and else the top left.
    top_left, bottom_right = (
        top_left + xy + points,
        bottom_right + (points if top_left or xy else []),
    )
    if top_left and bottom_right:
        return build_columns(top_left[0] + bottom_right[0], "corners")
    if sizes and (top_left or centers):
        box, other_size = (top_left or centers)[0] + sizes[0], sizes[1] if len(sizes) > 1 else ()
        return build_columns(box, "xywh" if top_left else "centre", other_size)
    return None


def normalize_header(header: str) -> str:
    return re.sub(r"[(\[](px|pixels)[)\]]|[\W_]", "", header.casefold()).replace("centre", "center")
