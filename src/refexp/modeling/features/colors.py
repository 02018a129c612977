"""Basic color fractions of boxes, from pixels. Patches are too coarse for small boxes."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

# Berlin and Kay's eleven basic color terms, each with prototype shades as RGB hex.
_SHADES = {
    "black": "000000 141414 22201e 1a1c24 2c2c2c",
    "white": "ffffff eeeeee d8d8d8 e6e2d6 d6dce6 c8c8c8",
    "grey": "808080 a0a0a0 b4b4b4 606060 484848 78808a 8a8680",
    "red": "e01010 b01818 801418 d83838 a03038 5c1018 e04830",
    "orange": "f88010 e86820 f0a030 d07020 f09050",
    "yellow": "f8e820 e8c820 c8b030 f0e070 d8c060 a89820",
    "green": "20a030 186828 70c040 487038 90c890 284028 788838 20a078 a8d048",
    "blue": "1030d0 2070d0 70b0e8 182858 386090 a8c8e8 20a8c8 283858 208090",
    "purple": "7020a0 9060c0 482060 b898d8 782868",
    "pink": "f880b8 f8b8c8 e83890 d88898 c83878",
    "brown": "704018 986030 482c18 b89060 805c40 c8ac84 60483c",
}
COLORS = tuple(_SHADES)
_SYNONYMS = {
    "white": "cream ivory",
    "grey": "gray silver charcoal",
    "red": "maroon crimson scarlet burgundy reddish",
    "yellow": "gold golden blond blonde yellowish",
    "green": "olive lime greenish",
    "blue": "navy turquoise teal cyan aqua indigo bluish",
    "purple": "violet lavender lilac",
    "pink": "magenta",
    "brown": "tan beige khaki bronze brownish",
}
BASIC_COLOR_BY_WORD = {c: c for c in COLORS} | {
    w: c for c, words in _SYNONYMS.items() for w in words.split()
}
"""Maps each color word to its basic color."""
# Pairs that lighting or texture turns into each other.
CONFUSABLE_COLORS = (
    {"white", "grey"},
    {"grey", "black"},
    *({"brown", color} for color in ("black", "white", "grey", "red", "orange", "yellow")),
)

_TABLE_BINS = 16  # per channel
_SAMPLES_PER_SIDE = 12  # of the sampling grid
_SAMPLE_RADIUS = 0.7  # in box sizes from the center; samples past 0.5 are the surround


def compute_color_fractions(thumbnail: Tensor, boxes: Tensor) -> Tensor:
    """Return color fractions (N, 3, colors) of each box's core, full area and surround.

    `thumbnail` is (S, S, 3) uint8, and `boxes` (N, 4) are normalized to [0, 1].
    """
    pixels = thumbnail.float()
    # Normalize exposure, since white appears gray in dim light.
    pixels = (pixels * (240 / pixels[::4, ::4].amax(-1).quantile(0.98).clamp(min=150))).clamp(
        0, 255
    )
    steps = torch.linspace(-_SAMPLE_RADIUS, _SAMPLE_RADIUS, _SAMPLES_PER_SIDE, device=boxes.device)
    offsets = torch.cartesian_prod(steps, steps)  # (P, 2)
    center, size = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    points = center[:, None] + offsets * size[:, None]  # (N, P, 2)
    x, y = (points * len(pixels)).long().clamp(0, len(pixels) - 1).unbind(-1)
    red, green, blue = (pixels[y, x] * (_TABLE_BINS / 256)).long().unbind(-1)
    color_probs = _build_color_table().to(boxes.device)[red, green, blue]  # (N, P, colors)
    inside = (offsets.abs().amax(1) < 0.5).float()
    weights = torch.stack([inside * (-12 * offsets.square().sum(1)).exp(), inside, 1 - inside])
    return F.normalize(weights, p=1) @ color_probs


@cache
def _build_color_table() -> Tensor:
    """Return a lookup table (R, G, B, colors): softmax of the distance to each nearest shade."""
    bin_centers = (torch.arange(_TABLE_BINS) + 0.5) * (256 / _TABLE_BINS)
    grid = _to_opponent_space(torch.cartesian_prod(bin_centers, bin_centers, bin_centers))
    shades = [
        torch.tensor([list(bytes.fromhex(shade)) for shade in color_shades.split()])
        for color_shades in _SHADES.values()
    ]
    distance = torch.stack(
        [torch.cdist(grid, _to_opponent_space(color_shades)).amin(1) for color_shades in shades],
        dim=-1,
    )
    return (-distance / 5).softmax(-1).view(_TABLE_BINS, _TABLE_BINS, _TABLE_BINS, -1)


def _to_opponent_space(rgb: Tensor) -> Tensor:
    """Convert to lightness, red-green and green-blue. Lightness is down-weighted for shading."""
    red, green, blue = rgb.float().unbind(-1)
    return torch.stack([(red + green + blue) / 7, 0.8 * (red - green), 0.7 * (green - blue)], -1)
