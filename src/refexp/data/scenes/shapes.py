"""Layout sampling and rendering of colored shapes."""

import math
from dataclasses import dataclass
from random import Random

from PIL import Image, ImageDraw

from refexp.records import Box

IMAGE_SIZE = 320
GRID_SIZE = 3  # Shapes are jittered within grid cells, so "left of" is never borderline.
CATEGORIES = ("circle", "square", "triangle", "star")
COLORS = {
    "red": (220, 35, 35),
    "green": (30, 160, 60),
    "blue": (35, 85, 225),
    "yellow": (245, 210, 20),
    "purple": (145, 50, 190),
    "black": (25, 25, 25),
}
_SIZE_RANGES = {"small": (56, 62), "big": (84, 94)}
_MARGIN = 3
_SUPERSAMPLING = 2


@dataclass(frozen=True)
class Shape:
    color: str
    category: str
    size: str
    column: int
    row: int
    box: Box

    @property
    def name(self) -> str:
        return f"{self.color} {self.category}"


def sample_layout(rng: Random) -> list[Shape]:
    """Sample five to seven shapes: one or two identical pairs, and others with unique names."""
    count = rng.randint(5, 7)
    pair_count = rng.randint(1, 2) if count > 5 else 1
    names = rng.sample(
        [(color, category) for color in COLORS for category in CATEGORIES], count - pair_count
    )
    appearances = []
    for color, category in names:
        size = rng.choice(list(_SIZE_RANGES))
        appearances.append((color, category, size, rng.randint(*_SIZE_RANGES[size])))
    cells = rng.sample(
        [(column, row) for column in range(GRID_SIZE) for row in range(GRID_SIZE)], count
    )
    cell = IMAGE_SIZE // GRID_SIZE
    shapes = []
    for (color, category, size, pixels), grid_cell in zip(
        appearances + appearances[:pair_count], cells, strict=True
    ):
        x, y = (float(i * cell + rng.randint(_MARGIN, cell - pixels - _MARGIN)) for i in grid_cell)
        shapes.append(Shape(color, category, size, *grid_cell, (x, y, x + pixels, y + pixels)))
    return shapes


def draw_shapes(shapes: list[Shape], rng: Random) -> Image.Image:
    gray = rng.randint(215, 245)
    image = Image.new(
        "RGB", (IMAGE_SIZE * _SUPERSAMPLING, IMAGE_SIZE * _SUPERSAMPLING), (gray, gray, gray)
    )
    drawer = ImageDraw.Draw(image)
    for shape in shapes:
        left, top, right, bottom = (value * _SUPERSAMPLING for value in shape.box)
        span = right - left - 1
        if shape.category == "circle":
            drawer.ellipse((left, top, right - 1, bottom - 1), fill=COLORS[shape.color])
        else:
            points = [(left + x * span, top + y * span) for x, y in _get_vertices(shape.category)]
            drawer.polygon(points, fill=COLORS[shape.color])
    return image.reduce(_SUPERSAMPLING)


def _get_vertices(category: str) -> list[tuple[float, float]]:
    """Return polygon vertices that touch every side of the unit square."""
    if category == "square":
        return [(0, 0), (1, 0), (1, 1), (0, 1)]
    if category == "triangle":
        return [(0.5, 0), (1, 1), (0, 1)]
    spokes = [(1 if i % 2 == 0 else 0.48, i * math.pi / 5) for i in range(10)]
    width, height = 2 * math.sin(2 * math.pi / 5), 1 + math.cos(math.pi / 5)
    return [(0.5 + r * math.sin(a) / width, (1 - r * math.cos(a)) / height) for r, a in spokes]
