"""Random operators for an entity: order, count, grid position and comparison."""

from dataclasses import replace
from random import Random

from refexp.language.en.modifier_sampler import sample_weighted
from refexp.language.en.selectors import OPPOSITE, SIZES
from refexp.structures.parse_tree import ALL, ZONES, Entity, GridLines, Selector

_SELECTORS: dict[Selector, float] = {
    "left": 22, "right": 22, "top": 7, "bottom": 7, "middle": 7, "front": 7, "back": 6,
    "top_left": 2.2, "top_right": 2.2, "bottom_left": 2.2, "bottom_right": 2.2,
    "largest": 7, "smallest": 7, "tallest": 2, "shortest": 1.2, "widest": 1.2, "narrowest": 0.8,
    "center": 1.2, "off_center": 0.7, "edge": 0.6, "corner": 1, "end": 0.6, "medium": 1,
}  # fmt: skip
_RANKED_SELECTORS = (*OPPOSITE, *SIZES, "center", "off_center", "edge")


def sample_number(rng: Random, minimum: int = 2) -> int:
    """Sample a rank or a count. Small values are the most frequent."""
    maximum = sample_weighted({3: 45, 6: 25, 12: 14, 30: 10, 99: 4, 400: 1.7, 3000: 0.3}, rng)
    return rng.randint(minimum, max(minimum, maximum))


def add_selection(entity: Entity, rng: Random, *, complex_prob: float) -> Entity:
    """Add a selector. With `complex_prob`, also add ranks or a count that go with it."""
    selector = sample_weighted(_SELECTORS, rng)
    if entity.column:
        selector = rng.choice(("top", "top", "top", "bottom", "bottom", "middle", "largest"))
    elif entity.row:
        selector = rng.choice(("left",) * 5 + ("right",) * 3 + ("middle", "largest", "smallest"))
    entity = replace(entity, selector=selector)
    if selector in ("corner", "end"):
        count = 4 if selector == "corner" else 2
        return replace(entity, count=rng.choice((ALL, ALL, count, 1 if count == 4 else 2)))
    if rng.random() >= complex_prob * (1.4 if selector in ("left", "right") else 0.8):
        return entity
    kind = sample_weighted({"rank": 50, "count": 20, "all": 8, "range": 10, "list": 12}, rng)
    if kind == "all" or "_" in selector:
        return replace(entity, count=ALL) if kind == "all" else entity
    if kind == "count" or selector not in _RANKED_SELECTORS:
        return replace(entity, count=sample_number(rng))
    if kind == "rank":
        return replace(entity, rank=sample_number(rng))
    if kind == "range":
        return replace(entity, rank=sample_number(rng), count=rng.choice((2, 3, 3, 4, 5, 8)))
    ranks = _sample_listed_ranks(rng)
    return replace(entity, rank=ranks[0], count=len(ranks), listed_ranks=ranks)


def add_zone(entity: Entity, rng: Random) -> Entity:
    """Add a zone, if a position can be distinguished from the entity's selector."""
    selector = entity.selector
    if selector in SIZES or (selector in OPPOSITE and entity.rank > 1):
        zones = [zone for zone in ZONES if selector not in (zone, OPPOSITE[zone])]
    elif selector in ("left", "right"):
        zones = ["front", "back"]
    elif selector == "middle":
        zones = ["front", "back", "top", "bottom"]
    else:
        return entity
    return replace(entity, zone=rng.choice(zones))


def add_grid_position(entity: Entity, rng: Random) -> Entity:
    axes = sample_weighted({"row": 45, "column": 25, "row column": 30}, rng).split()
    row = _sample_lines({"top": 55, "bottom": 28, "middle": 7, "front": 6, "back": 4}, rng)
    column = _sample_lines({"left": 60, "right": 32, "middle": 8}, rng)
    return replace(
        entity, row=row if "row" in axes else None, column=column if "column" in axes else None
    )


def _sample_lines(origins: dict[str, float], rng: Random) -> GridLines:
    origin = sample_weighted(origins, rng)
    ranks: tuple[int, ...] = (1,)
    kind = sample_weighted({"first": 40, "rank": 46, "prefix": 7, "range": 3, "list": 4}, rng)
    if kind == "prefix":
        ranks = tuple(range(1, rng.randint(3, 5)))
    elif origin != "middle" and kind == "list":
        ranks = _sample_listed_ranks(rng)
    elif origin != "middle" and kind != "first":
        start = sample_number(rng)
        ranks = tuple(range(start, start + (rng.randint(2, 4) if kind == "range" else 1)))
    return GridLines(origin, ranks, rng.random() < 0.05)  # type: ignore[arg-type]


def _sample_listed_ranks(rng: Random) -> tuple[int, ...]:
    """Sample increasing ranks that are not consecutive."""
    ranks = [1 if rng.random() < 0.5 else sample_number(rng)]
    ranks.append(ranks[0] + sample_number(rng))
    while rng.random() < 0.25:
        ranks.append(ranks[-1] + rng.randint(1, 3))
    return tuple(ranks)
