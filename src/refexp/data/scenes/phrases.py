"""Generation of phrases that match exactly one shape."""

from collections.abc import Callable, Iterator
from itertools import chain, zip_longest
from random import Random

from refexp.data.scenes.shapes import CATEGORIES, GRID_SIZE, Shape
from refexp.records import Phrase

SOURCE = "scenes"

_OffsetPredicate = Callable[[int, int], bool]  # Takes the (column, row) offset from the context.
# (wordings, clearly true, clearly false). With two identical shapes,
# "left of" could be answered by taking the left one; the later relations need the context.
_RELATIONS: list[tuple[tuple[str, ...], _OffsetPredicate, _OffsetPredicate]] = [
    (("left of", "to the left of"), lambda x, y: x < 0, lambda x, y: x > 0),
    (("right of", "to the right of"), lambda x, y: x > 0, lambda x, y: x < 0),
    (("above", "higher than"), lambda x, y: y < 0, lambda x, y: y > 0),
    (("below", "lower than"), lambda x, y: y > 0, lambda x, y: y < 0),
    (("directly left of",), lambda x, y: (x, y) == (-1, 0), lambda x, y: y != 0 or x > 0),
    (("directly right of",), lambda x, y: (x, y) == (1, 0), lambda x, y: y != 0 or x < 0),
    (("directly above",), lambda x, y: (x, y) == (0, -1), lambda x, y: x != 0 or y > 0),
    (("directly below",), lambda x, y: (x, y) == (0, 1), lambda x, y: x != 0 or y < 0),
    (("in the same row as",), lambda x, y: y == 0, lambda x, y: y != 0),
    (("in the same column as",), lambda x, y: x == 0, lambda x, y: x != 0),
    (("next to", "closest to"), lambda x, y: x * x + y * y == 1, lambda x, y: x * x + y * y >= 4),
]
_LAST_CELL = GRID_SIZE - 1
_LOCATIONS: dict[str, Callable[[Shape], bool]] = {
    "on the left": lambda s: s.column == 0,
    "on the right": lambda s: s.column == _LAST_CELL,
    "at the top": lambda s: s.row == 0,
    "at the bottom": lambda s: s.row == _LAST_CELL,
    "in the centre": lambda s: (s.column, s.row) == (1, 1),
    "in the top left corner": lambda s: (s.column, s.row) == (0, 0),
    "in the top right corner": lambda s: (s.column, s.row) == (_LAST_CELL, 0),
    "in the bottom left corner": lambda s: (s.column, s.row) == (0, _LAST_CELL),
    "in the bottom right corner": lambda s: (s.column, s.row) == (_LAST_CELL, _LAST_CELL),
}
_EXTREMES: dict[str, Callable[[Shape], int]] = {
    "leftmost": lambda s: s.column,
    "rightmost": lambda s: -s.column,
    "highest": lambda s: s.row,
    "lowest": lambda s: -s.row,
}


def sample_phrases(shapes: list[Shape], count: int, rng: Random) -> list[Phrase] | None:
    """Sample `count` phrases, half of them relations. Return None if the layout has too few."""
    relation_count = (count + rng.randint(0, 1)) // 2
    relations = _shuffle_phrases(_generate_relations(shapes), rng)
    kinds = zip_longest(
        _shuffle_phrases(_generate_attributes(shapes), rng),
        _shuffle_phrases(_generate_positions(shapes), rng),
    )
    others = [phrase for phrase in chain.from_iterable(kinds) if phrase]
    phrases = relations[:relation_count] + others[: count - relation_count]
    return phrases if len(phrases) == count else None


def _shuffle_phrases(phrases: Iterator[Phrase], rng: Random) -> list[Phrase]:
    listed = list(phrases)
    return rng.sample(listed, len(listed))


def _group_by_noun(shapes: list[Shape]) -> dict[str, list[int]]:
    """Map each noun phrase to the indexes of the shapes that it matches."""
    groups: dict[str, list[int]] = {}
    for index, shape in enumerate(shapes):
        for noun in (shape.name, shape.category, f"{shape.color} shape"):
            groups.setdefault(noun, []).append(index)
    return groups


def _generate_attributes(shapes: list[Shape]) -> Iterator[Phrase]:
    for noun, members in _group_by_noun(shapes).items():
        if len(members) == 1:
            kind = "name" if noun in CATEGORIES else "attribute"
            yield Phrase(f"the {noun}", (members[0],), SOURCE, kind=kind)
            continue
        for size in ("small", "big"):
            sized = [index for index in members if shapes[index].size == size]
            if len(sized) == 1:
                yield Phrase(f"the {size} {noun}", (sized[0],), SOURCE, kind="attribute")


def _generate_positions(shapes: list[Shape]) -> Iterator[Phrase]:
    for noun, members in _group_by_noun(shapes).items():
        if len(members) == 1:
            continue
        for location, is_at_location in _LOCATIONS.items():
            matches = [index for index in members if is_at_location(shapes[index])]
            if len(matches) == 1:
                yield Phrase(f"the {noun} {location}", (matches[0],), SOURCE, kind="position")
        for word, rank in _EXTREMES.items():
            (best, first), (second, _) = sorted((rank(shapes[i]), i) for i in members)[:2]
            if best < second:
                yield Phrase(f"the {word} {noun}", (first,), SOURCE, kind="position")


def _generate_relations(shapes: list[Shape]) -> Iterator[Phrase]:
    groups = _group_by_noun(shapes)
    contexts = [index for index, shape in enumerate(shapes) if len(groups[shape.name]) == 1]
    for target, shape in enumerate(shapes):
        distractors = [shapes[index] for index in groups[shape.name] if index != target]
        for context in contexts if distractors else []:
            other = shapes[context]
            target_offset, *distractor_offsets = (
                (s.column - other.column, s.row - other.row) for s in (shape, *distractors)
            )
            for wordings, is_true, is_false in _RELATIONS:
                if is_true(*target_offset) and all(
                    is_false(*offset) for offset in distractor_offsets
                ):
                    for words in wordings:
                        text = f"the {shape.name} {words} the {other.name}"
                        yield Phrase(text, (target,), SOURCE, context, kind="relation")
