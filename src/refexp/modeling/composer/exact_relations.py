"""Spatial relations and comparisons computed from box geometry, for one entity at a time.

A predicate is 1, 0, or `borderline_prob` between its margins. Boxes have equal units on both axes.
"""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from refexp.modeling.composer.config import GeometryConfig
from refexp.modeling.composer.grid import find_lines
from refexp.modeling.composer.probability import compute_any_prob
from refexp.structures.geometry import box_centers, box_sizes, intersection_area
from refexp.structures.parse_tree import Comparator, Preposition
from refexp.structures.spatial_predicates import SIZE_SELECTOR_BY_COMPARATOR, SIZE_WEIGHTS

# The axis and the sign of the landmark's offset from the subject.
_DIRECTIONS = {"left_of": (0, 1), "right_of": (0, -1), "above": (1, 1), "below": (1, -1)}
_MIN_DISTANCE = 1e-4
_LANDMARK_TIE_BREAK = 1e-3


class BoxSet(NamedTuple):
    """The candidates of one entity."""

    boxes: Tensor  # (S, 4)
    indexes: Tensor  # (S,) into the pool
    probs: Tensor  # (S,)
    is_plural: bool = False


class ExactRelation(NamedTuple):
    probs: Tensor  # (S,) that the relation holds, before negation
    keys: Tensor  # (S, 2) the order that it implies; see `ordering.compute_sort_keys`
    contexts: Tensor  # (S,) pool index of the landmark, or -1


class _BoxPairs:
    """Measures (S, L) between each subject and each landmark."""

    def __init__(self, subject: BoxSet, landmark: BoxSet) -> None:
        self.subject, self.landmark = subject, landmark
        self.size, self.landmark_size = box_sizes(subject.boxes)[:, None], box_sizes(landmark.boxes)
        self.shift = box_centers(landmark.boxes) - box_centers(subject.boxes)[:, None]  # (S, L, 2)
        self.reach = (self.size + self.landmark_size) / 2  # the shift at which they touch
        self.is_distinct = subject.indexes[:, None] != landmark.indexes

    @cached_property
    def distance(self) -> Tensor:
        return self.shift.norm(dim=-1).clamp(min=_MIN_DISTANCE)

    @cached_property
    def gap(self) -> Tensor:
        return (self.shift.abs() - self.reach).clamp(min=0).norm(dim=-1)

    @cached_property
    def scale(self) -> Tensor:
        return self.reach.prod(-1).sqrt()

    def find_minimum(self, values: Tensor, mask: Tensor) -> Tensor:
        """Return each landmark's minimum (L,) of `values` over the instances in `mask`."""
        mask = mask & self.is_distinct & (self.subject.probs[:, None] > 0)
        return values.masked_fill(~mask, torch.inf).amin(0)


def evaluate_relation(
    preposition: Preposition,
    subject: BoxSet,
    is_match: Tensor,
    landmark: BoxSet,
    second_landmark: BoxSet,
    config: GeometryConfig,
) -> ExactRelation | None:
    """Return the relation of each `subject` box, or None if the boxes do not determine it.

    `is_match` (S,) marks the instances that the subject's modifiers allow.
    """
    if not (len(landmark.probs) and len(second_landmark.probs)):
        zeros = torch.zeros_like(subject.probs)
        return ExactRelation(zeros, zeros[:, None].expand(-1, 2), zeros.long() - 1)
    pairs = _BoxPairs(subject, landmark)
    if preposition == "between":
        return _evaluate_between(pairs, _BoxPairs(subject, second_landmark), config)
    distances = None  # (S, L, 2) if nearer subjects are preferred
    truth: Tensor | None
    if (side := preposition.removeprefix("just_")) in _DIRECTIONS:
        axis, sign = _DIRECTIONS[side]
        truth = _evaluate_side(pairs, axis, sign, is_adjacent=side != preposition, config=config)
        lateral = config.lateral_weight * pairs.shift[..., 1 - axis].abs()
        distances = torch.stack([pairs.distance, pairs.distance + lateral], dim=-1)
    elif preposition in ("nearest", "farthest"):
        truth = torch.ones_like(pairs.distance)
        # Centers and edges may give different orders, which then counts as a tie.
        edge_distance = pairs.gap + pairs.landmark_size.mean(-1)
        distances = torch.stack([pairs.distance, edge_distance], dim=-1)
    elif preposition == "next_to":
        truth = _evaluate_next_to(pairs, config)
    elif (truth := _evaluate_contact(preposition, pairs, config)) is None:
        return None

    support = truth * pairs.is_distinct * landmark.probs
    probs = compute_any_prob(support)
    if landmark.is_plural and preposition in ("left_of", "right_of"):
        probs = support.prod(1).lerp(probs, config.borderline_prob)  # of all, or only of some
    is_best = support >= support.amax(1, keepdim=True)
    nearest = pairs.distance.masked_fill(~is_best, torch.inf).argmin(1)
    keys = probs.new_zeros(len(probs), 2)
    if distances is not None:
        keys = -distances.take_along_dim(nearest[:, None, None], 1)[:, 0].log()
        keys = keys / config.log_ratio_tolerance * (-1 if preposition == "farthest" else 1)
        if not landmark.is_plural:
            keys = _equalize_landmarks(keys, nearest, is_match & (probs > 0))
    return ExactRelation(probs, keys, landmark.indexes[nearest].where(probs > 0, -1))


def evaluate_comparison(
    comparator: Comparator,
    subject: BoxSet,
    landmarks: tuple[BoxSet, BoxSet],
    excludes_self: bool,
    certainty: Tensor,
    config: GeometryConfig,
) -> Tensor:
    """Return the probability (S,) of the comparison, which is a step function at `certainty` 1.

    With `excludes_self`, a subject is not one of its landmarks: "larger than the other cups".
    """
    if not all(len(landmark.probs) for landmark in landmarks):
        return torch.zeros_like(subject.probs)
    pairs, landmark = _BoxPairs(subject, landmarks[0]), landmarks[0]
    log_ratios = (pairs.size / pairs.landmark_size).log()  # (S, L, 2)

    def threshold_margin(log_margin: Tensor) -> Tensor:
        margin = log_margin / config.log_ratio_tolerance - 1
        return (margin / 2).sigmoid().lerp((margin > 0).float(), certainty)

    if comparator in ("nearer", "farther"):
        first, second = (_compute_mean_distance(_BoxPairs(subject, other)) for other in landmarks)
        log_ratio = (second / first).log()
        is_landmark = compute_any_prob(~pairs.is_distinct * landmark.probs)
        return threshold_margin(log_ratio if comparator == "nearer" else -log_ratio) * (
            1 - is_landmark
        )
    if comparator == "same_size":
        truth = threshold_margin(math.log(config.same_size_ratio) - log_ratios.abs().amax(-1))
    elif comparator in ("same_row", "same_column"):
        boxes = torch.cat([subject.boxes, landmark.boxes])
        is_member = torch.cat([p > p.max() / 2 for p in (subject.probs, landmark.probs)])
        lines = find_lines(boxes, is_member, comparator == "same_column", config).indexes
        subject_lines, landmark_lines = lines.split([len(subject.probs), len(landmark.probs)])
        truth = ((subject_lines[:, None] == landmark_lines) & (landmark_lines >= 0)).float()
    else:
        size_weights = SIZE_WEIGHTS[SIZE_SELECTOR_BY_COMPARATOR[comparator]]
        truth = threshold_margin(log_ratios @ log_ratios.new_tensor(size_weights))
    truth = truth * pairs.is_distinct
    weights = landmark.probs.square() * (pairs.is_distinct | (not excludes_self))
    # The mean over the possible landmarks. A plural landmark must be exceeded in every member.
    mean_truth = (truth * weights).sum(1) / weights.sum(1).clamp(min=1e-12)
    if comparator in SIZE_SELECTOR_BY_COMPARATOR and landmark.is_plural:
        return (1 - weights * (1 - truth)).prod(1).minimum(mean_truth)
    return mean_truth


def _equalize_landmarks(keys: Tensor, landmarks: Tensor, is_match: Tensor) -> Tensor:
    """Shift `keys` (S, 2) so that the best match of each of the `landmarks` (S,) ties.

    With two plates, "the cup left of the plate" is ambiguous, even if one pair is closer.
    """
    best = keys.new_full((int(landmarks.max()) + 1,), -torch.inf)
    best = best.scatter_reduce(0, landmarks[is_match], keys[is_match, 0], "amax")[landmarks]
    # The remainder is within the tie tolerance, and keeps the closest pair first.
    return keys - (best * (1 - _LANDMARK_TIE_BREAK)).where(best.isfinite(), 0)[:, None]


def _compute_mean_distance(pairs: _BoxPairs) -> Tensor:
    weights = pairs.landmark.probs.square()
    return (pairs.distance * weights).sum(1) / weights.sum().clamp(min=1e-12) + _MIN_DISTANCE


def _grade(is_true: Tensor, is_possible: Tensor, config: GeometryConfig) -> Tensor:
    return torch.where(is_true, 1.0, is_possible * config.borderline_prob)


def _evaluate_side(
    pairs: _BoxPairs, axis: int, sign: int, *, is_adjacent: bool, config: GeometryConfig
) -> Tensor:
    shift, (possible_offset, true_offset) = sign * pairs.shift[..., axis], config.side_offsets
    offset = shift / pairs.reach[..., axis]
    is_aligned = pairs.shift[..., 1 - axis].abs() < pairs.reach[..., 1 - axis]
    is_beyond = (offset >= true_offset) & (shift > pairs.landmark_size[:, axis] / 2)
    is_possible = (offset >= true_offset) | (is_aligned & (offset > possible_offset))
    # "Left of" holds at any height, whereas "above" implies the same column.
    is_true = is_beyond & is_aligned if axis or is_adjacent else is_beyond
    if is_adjacent:
        is_true &= pairs.distance <= pairs.find_minimum(pairs.distance, is_true)
        is_possible &= pairs.distance < pairs.find_minimum(pairs.distance, is_true)
    return _grade(is_true, is_possible, config)


def _evaluate_next_to(pairs: _BoxPairs, config: GeometryConfig) -> Tensor:
    gap = pairs.gap / pairs.scale
    padded_gap = gap + config.contact_gap
    ratio = padded_gap / pairs.find_minimum(padded_gap, pairs.is_distinct)
    is_true, is_possible = (
        (gap <= max_gap) & (ratio <= max_ratio)
        for max_gap, max_ratio in zip(config.adjacent_gaps, config.adjacent_gap_ratios, strict=True)
    )
    return _grade(is_true, is_possible, config)


def _evaluate_contact(
    preposition: Preposition, pairs: _BoxPairs, config: GeometryConfig
) -> Tensor | None:
    """Decide "on", "in", "of" and "with" if every pair is either nested or apart."""
    if preposition not in ("on", "in", "of", "with"):
        return None
    overlap = intersection_area(pairs.subject.boxes[:, None], pairs.landmark.boxes)
    inner, outer = pairs.size.prod(-1), pairs.landmark_size.prod(-1)
    if preposition == "with":
        inner, outer = outer, inner
    is_true = (overlap > config.containment * inner) & (inner < outer)
    is_relevant = pairs.is_distinct & (pairs.subject.probs[:, None] > 0)
    is_apart = pairs.gap > config.contact_gap * pairs.scale
    if preposition == "in":
        is_apart = overlap == 0
    elif preposition == "with":  # "a man with a dog" need not touch it, unless another holds it
        is_apart = (overlap == 0) & (is_true & is_relevant).any(0)
    return is_true.float() if (is_true | is_apart)[is_relevant].all() else None


def _evaluate_between(
    first: _BoxPairs, second: _BoxPairs, config: GeometryConfig
) -> ExactRelation | None:
    """Test each subject against the segment between each pair of landmarks (S, L1, L2)."""
    if max(len(first.landmark.probs), len(second.landmark.probs)) > config.max_between_landmarks:
        return None
    start, end = first.shift[:, :, None], second.shift[:, None]  # relative to the subject
    segment = end - start
    length = segment.norm(dim=-1).clamp(min=_MIN_DISTANCE)
    offset = (start[..., 0] * end[..., 1] - start[..., 1] * end[..., 0]).abs() / length
    scale = (first.scale[:, :, None] + second.scale[:, None]) / 2
    margin = config.position_tolerance * scale * length
    is_inside = ((-start * segment).sum(-1) > margin) & ((end * segment).sum(-1) > margin)
    is_true = is_inside & (offset < config.between_offset * scale)
    has_true = (is_true & (first.subject.probs > 0)[:, None, None]).any()
    truth = _grade(is_true, is_inside & (offset < length / 2) & ~has_true, config)
    support = (truth * first.landmark.probs[:, None] * second.landmark.probs).flatten(1)
    # The subject with the closest pair of landmarks is preferred.
    probs = support.amax(1)
    span, best = length.flatten(1).masked_fill(support < probs[:, None], torch.inf).min(1)
    keys = -span.log()[:, None].expand(-1, 2) / config.log_ratio_tolerance / config.group_tolerance
    contexts = first.landmark.indexes[best // len(second.landmark.probs)]
    return ExactRelation(probs, keys, contexts.where(probs > 0, -1))
