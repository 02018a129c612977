"""A three-valued oracle that resolves a parse tree on labeled boxes.

Each predicate returns True, False, or None where the case is within its margin.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from refexp.records import Box
from refexp.structures.parse_tree import (
    ALL,
    SELECTORS,
    Comparator,
    Comparison,
    Entity,
    Modifier,
    Preposition,
    Relation,
)

# The weights of the log width and the log height in the value that each selector maximizes.
SIZE_WEIGHTS = {
    "largest": (0.5, 0.5), "smallest": (-0.5, -0.5), "tallest": (0, 1), "shortest": (0, -1),
    "widest": (1, 0), "narrowest": (-1, 0),
}  # fmt: skip
SIZE_SELECTOR_BY_COMPARATOR: dict[Comparator, str] = {
    "larger": "largest", "smaller": "smallest", "taller": "tallest", "shorter": "shortest",
    "wider": "widest", "narrower": "narrowest",
}  # fmt: skip
_MIN_POSITION_GAP = 0.3  # minimum distance for an order, in mean object sizes
_MIN_LOG_RATIO = math.log(1.25)  # minimum log ratio of sizes for an order
_TINY_SCALE_RATIO = 0.3  # of the largest instance's scale; smaller instances may not be counted
_OPPOSITES: tuple[tuple[Preposition, ...], ...] = (("left_of", "right_of"), ("above", "below"))


@dataclass(frozen=True, eq=False)
class SceneObject:
    box: Box
    names: frozenset[str]  # every noun that is true of it
    color: str | None = None  # set only if certain
    possible_colors: frozenset[str] | None = None  # None allows any color
    crowd: bool = False
    parent_index: int | None = None  # the object that this is a part of

    @cached_property
    def center(self) -> tuple[float, float]:
        return (self.box[0] + self.box[2]) / 2, (self.box[1] + self.box[3]) / 2

    @cached_property
    def size(self) -> tuple[float, float]:
        return max(self.box[2] - self.box[0], 1e-3), max(self.box[3] - self.box[1], 1e-3)

    @cached_property
    def scale(self) -> float:
        return math.sqrt(math.prod(self.size))


def find_instances(noun: str, objects: Sequence[SceneObject]) -> list[int]:
    return [
        i for i, t in enumerate(objects) if (noun in t.names if noun else t.parent_index is None)
    ]


def resolve_entity(
    entity: Entity, objects: Sequence[SceneObject], *, include_tiny: bool = False
) -> list[int] | None:
    """Return the indexes of all `objects` that match `entity`, or None if undecidable.

    With `include_tiny`, instances much smaller than the rest are ordered like any other.
    """
    indexes = find_instances(entity.noun, objects)
    if not _is_supported(entity) or any(objects[index].crowd for index in indexes):
        return None
    for modifier in entity.modifiers:
        if (
            filtered := _filter_by_truth(
                indexes, [_evaluate_modifier(objects[i], modifier) for i in indexes]
            )
        ) is None:
            return None
        indexes = filtered
    for relation in entity.relations:
        if (filtered := _filter_by_relation(indexes, relation, objects)) is None:
            return None
        indexes = filtered
    for comparison in entity.comparisons:
        if (filtered := _filter_by_comparison(indexes, comparison, objects)) is None:
            return None
        indexes = filtered
    for exclusion in entity.exclusions:
        if (excluded := resolve_entity(exclusion, [objects[i] for i in indexes])) is None:
            return None
        indexes = [index for position, index in enumerate(indexes) if position not in excluded]
    if not (indexes and (entity.selector or entity.zone)):
        return indexes
    scales = [objects[index].scale for index in indexes]
    if (
        not include_tiny
        and min(scales) < _TINY_SCALE_RATIO * max(scales)
        and entity.selector not in ("largest", "front")
    ):
        return None
    if entity.zone:
        if (filtered := _filter_by_zone(indexes, entity.zone, objects)) is None:
            return None
        indexes = filtered
    return _apply_selector(indexes, entity, objects) if entity.selector else indexes


def evaluate_relation(
    preposition: Preposition, subject: SceneObject, landmark: SceneObject
) -> bool | None:
    is_true, is_false = _compute_relation_bounds(subject, landmark)[preposition]
    return True if is_true else False if is_false else None


@lru_cache(4096)
def _compute_relation_bounds(
    subject: SceneObject, landmark: SceneObject
) -> dict[str, tuple[bool, bool]]:
    """Map each preposition to (certainly true, certainly false)."""
    (x, y), (other_x, other_y) = subject.center, landmark.center
    (width, height), (other_width, other_height) = subject.size, landmark.size
    offset_x = 2 * (other_x - x) / (width + other_width)  # 1 where their sides touch
    offset_y = 2 * (other_y - y) / (height + other_height)
    depth_offset = 2 * (subject.box[3] - landmark.box[3]) / (height + other_height)
    inside, around = (
        _compute_containment(subject, landmark),
        _compute_containment(landmark, subject),
    )
    gap = _compute_gap(subject, landmark) / max(subject.scale, landmark.scale)
    smaller = subject.scale < 0.8 * landmark.scale
    resting = abs(offset_x) < 0.6 and offset_y > 0 and subject.box[3] < landmark.box[3]
    return {
        "left_of": (offset_x > 0.6 and abs(offset_y) < 1.5, offset_x < 0.1),
        "right_of": (offset_x < -0.6 and abs(offset_y) < 1.5, offset_x > -0.1),
        "above": (offset_y > 0.7 and abs(offset_x) < 0.8, offset_y < 0.1 or abs(offset_x) > 2),
        "below": (offset_y < -0.7 and abs(offset_x) < 0.8, offset_y > -0.1 or abs(offset_x) > 2),
        "behind": (
            depth_offset < -0.25 and gap == 0 and inside < 0.8,
            depth_offset > 0.05 or gap > 1,
        ),
        "in_front_of": (
            depth_offset > 0.25 and gap == 0 and around < 0.8,
            depth_offset < -0.3 or gap > 1,
        ),
        "next_to": (gap < 0.2 and max(inside, around) < 0.6, gap > 0.8),
        "on": (
            (inside > 0.8 and smaller) or (resting and inside > 0.15),
            inside == 0 and gap > 0.05,
        ),
        "in": (inside > 0.9 and smaller, inside < 0.2),
        "of": (inside > 0.8 and subject.scale < 0.6 * landmark.scale, inside < 0.03),
        "with": (around > 0.6 and landmark.scale < 0.7 * subject.scale, around < 0.03),
    }


def compute_distance(subject: SceneObject, other: SceneObject) -> float:
    return _compute_gap(subject, other) + math.dist(subject.center, other.center) / 2


def _is_supported(entity: Entity) -> bool:
    """Return whether the oracle implements every operator of `entity`, apart from its children."""
    has_layout = entity.row or entity.column or entity.selector not in (None, *SELECTORS)
    has_set_operator = entity.conjuncts or entity.listed_ranks or entity.set_size or entity.is_other
    has_linked_exclusion = any(e.relations or e.comparisons for e in entity.exclusions)
    has_late_exclusion = entity.exclusions and entity.selector and entity.count != 1
    return not (has_layout or has_set_operator or has_linked_exclusion or has_late_exclusion)


def _filter_by_comparison(
    indexes: list[int], comparison: Comparison, objects: Sequence[SceneObject]
) -> list[int] | None:
    landmarks = resolve_entity(comparison.landmarks[0], objects)
    selector = SIZE_SELECTOR_BY_COMPARATOR.get(comparison.comparator)
    if not (selector and landmarks and len(landmarks) == 1):
        return None
    landmark = objects[landmarks[0]]
    key, min_gap = _get_sort_key(selector, [landmark])
    margins = {i: key(objects[i]) - key(landmark) for i in indexes}
    if any(abs(margin) < min_gap for i, margin in margins.items() if i not in landmarks):
        return None
    return [i for i in indexes if (margins[i] > 0) != comparison.negated]


def _evaluate_modifier(subject: SceneObject, modifier: Modifier) -> bool | None:
    if modifier.text == subject.color or modifier.text in subject.names:
        return not modifier.negated
    possible = subject.possible_colors
    return None if possible is None or modifier.text in possible else modifier.negated


def _filter_by_relation(
    indexes: list[int], relation: Relation, objects: Sequence[SceneObject]
) -> list[int] | None:
    groups = [resolve_entity(landmark, objects) for landmark in relation.landmarks]
    first, last, name = groups[0], groups[-1], relation.preposition
    if first is None or last is None:
        return None
    if name in ("nearest", "farthest", "just_left_of", "just_right_of"):
        if len(first) != 1:
            return None
        indexes = [index for index in indexes if index != first[0]]
        if name.startswith("just"):
            side: Preposition = "left_of" if name == "just_left_of" else "right_of"
            truth_values = [
                evaluate_relation(side, objects[index], objects[first[0]]) for index in indexes
            ]
            if (filtered := _filter_by_truth(indexes, truth_values)) is None:
                return None
            indexes = filtered
        sign = 1 if name == "farthest" else -1
        keys = {
            i: sign * math.log(compute_distance(objects[i], objects[first[0]]) + 1e-3)
            for i in indexes
        }
        return _select_ranks(keys, 1, 1, _MIN_LOG_RATIO) if indexes else []

    def evaluate_candidate(index: int) -> bool | None:
        def holds_for_any(preposition: Preposition, group: list[int]) -> bool | None:
            if objects[index].parent_index is not None and preposition == "of":
                return objects[index].parent_index in group
            if preposition == "with" and group and objects[group[0]].parent_index is not None:
                return any(objects[part].parent_index == index for part in group)
            return _evaluate_any(
                evaluate_relation(preposition, objects[index], objects[j])
                for j in group
                if j != index
            )

        if name != "between":
            return holds_for_any(name, first)
        pairs = [
            (holds_for_any(one, first), holds_for_any(other, last))
            for sides in _OPPOSITES
            for one, other in (sides, sides[::-1])
        ]
        return _evaluate_any(
            False if False in pair else None if None in pair else True for pair in pairs
        )

    truth_values = list(map(evaluate_candidate, indexes))
    return _filter_by_truth(
        indexes, [None if v is None else v != relation.negated for v in truth_values]
    )


def _filter_by_zone(
    indexes: list[int], zone: str, objects: Sequence[SceneObject]
) -> list[int] | None:
    key, _ = _get_sort_key(zone, [objects[index] for index in indexes])
    margins = [max(key(objects[j]) for j in indexes) - key(objects[index]) for index in indexes]
    filtered = _filter_by_truth(
        indexes, [True if margin < 0.5 else False if margin > 0.9 else None for margin in margins]
    )
    return filtered if filtered and 1 < len(filtered) < len(indexes) else None


def _apply_selector(
    indexes: list[int], entity: Entity, objects: Sequence[SceneObject]
) -> list[int] | None:
    assert entity.selector
    if entity.count == ALL:
        side = _filter_by_zone(indexes, entity.selector, objects)
        return side and [i for i in indexes if (i in side) != entity.selector_negated]
    if entity.rank + entity.count - 1 > len(indexes):
        return [] if entity.rank > len(indexes) else None
    if entity.selector == "middle":
        if len(indexes) % 2 == 0 or len(indexes) == 1:
            return None
        key, min_gap = _get_sort_key("left", [objects[index] for index in indexes])
        selected = _select_ranks(
            {i: key(objects[i]) for i in indexes}, len(indexes) // 2 + 1, 1, min_gap
        )
    else:
        key, min_gap = _get_sort_key(entity.selector, [objects[index] for index in indexes])
        selected = _select_ranks(
            {i: key(objects[i]) for i in indexes}, entity.rank, entity.count, min_gap
        )
    if selected is None or not entity.selector_negated:
        return selected
    return [index for index in indexes if index not in selected]


def _get_sort_key(
    selector: str, group: Sequence[SceneObject]
) -> tuple[Callable[[SceneObject], float], float]:
    """Return the key that `selector` maximizes, and the minimum decisive difference in it."""
    width, height = (
        sum(lengths) / len(group) for lengths in zip(*(t.size for t in group), strict=True)
    )
    offset_x = ("right" in selector) - ("left" in selector)
    offset_y = ("bottom" in selector) - ("top" in selector)
    if offset_x or offset_y:
        return (
            lambda t: offset_x * t.center[0] / width + offset_y * t.center[1] / height,
            _MIN_POSITION_GAP,
        )
    if selector in ("front", "back"):
        sign = 1 if selector == "front" else -1
        return lambda t: sign * (t.box[3] / height + math.log(t.scale) / 2), _MIN_POSITION_GAP
    return lambda t: math.sumprod(SIZE_WEIGHTS[selector], map(math.log, t.size)), _MIN_LOG_RATIO


def _select_ranks(
    keys: dict[int, float], rank: int, count: int, min_gap: float
) -> list[int] | None:
    order = sorted(keys, key=keys.__getitem__, reverse=True)
    cuts = [cut for cut in (rank - 1, rank + count - 1) if 0 < cut < len(order)]
    if any(keys[order[cut - 1]] - keys[order[cut]] < min_gap for cut in cuts):
        return None
    return order[rank - 1 : rank + count - 1]


def _filter_by_truth(indexes: list[int], truth_values: list[bool | None]) -> list[int] | None:
    return (
        None
        if None in truth_values
        else [i for i, v in zip(indexes, truth_values, strict=True) if v]
    )


def _evaluate_any(truth_values: Iterable[bool | None]) -> bool | None:
    values = set(truth_values)
    return True if True in values else None if None in values else False


def _compute_overlap_spans(subject: SceneObject, other: SceneObject) -> list[float]:
    """Return the overlap along x and y; negative values are gaps."""
    return [
        min(subject.box[k + 2], other.box[k + 2]) - max(subject.box[k], other.box[k])
        for k in (0, 1)
    ]


def _compute_containment(subject: SceneObject, other: SceneObject) -> float:
    return math.prod(max(0, span) for span in _compute_overlap_spans(subject, other)) / math.prod(
        subject.size
    )


def _compute_gap(subject: SceneObject, other: SceneObject) -> float:
    return math.hypot(*(min(0, span) for span in _compute_overlap_spans(subject, other)))
