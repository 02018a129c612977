"""Applies zones, ordinals and superlatives to the candidates that pass an entity's filters.

Each operator needs the probability that one candidate precedes another. That is learned where the
instances are uncertain, and moves to the geometric order as their certainty rises.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.modeling.base import build_mlp, register_constant
from refexp.modeling.composer import ordering
from refexp.modeling.composer.config import ComposerNetworkConfig
from refexp.modeling.composer.graph import SELECTOR_NAMES, EntityTable
from refexp.modeling.composer.probability import compute_any_prob, compute_rank_probs
from refexp.structures import geometry
from refexp.structures.parse_tree import ALL, SELECTORS
from refexp.structures.spatial_predicates import SIZE_WEIGHTS

_MEASURES = ("x", "y", "base", "width", "height", "off_group", "off_image", "balance")
# Each selector's initial weights on the measures.
_BASE_WEIGHTS: dict[str | None, dict[str, float]] = {
    None: {},
    "left": {"x": -1}, "right": {"x": 1}, "top": {"y": -1}, "bottom": {"y": 1},
    "middle": {"off_group": -0.4, "off_image": -0.2, "balance": -0.3},
    "front": {"base": 0.6, "width": 0.1, "height": 0.1},
    "back": {"base": -0.6, "width": -0.1, "height": -0.1},
    "top_left": {"x": -0.7, "y": -0.7}, "top_right": {"x": 0.7, "y": -0.7},
    "bottom_left": {"x": -0.7, "y": 0.7}, "bottom_right": {"x": 0.7, "y": 0.7},
    "largest": {"width": 0.7, "height": 0.7}, "smallest": {"width": -0.7, "height": -0.7},
    "tallest": {"height": 1}, "shortest": {"height": -1},
    "widest": {"width": 1}, "narrowest": {"width": -1},
}  # fmt: skip
_SHARPNESS = 10.0  # logits per unit of a measure; one logit is about one tie tolerance


class SelectionInput(NamedTuple):
    """E entities with S candidates each."""

    entities: EntityTable
    boxes: Tensor  # (E, S, 4) normalized
    shapes: Tensor  # (E, 2)
    rank_mask: Tensor  # (E, S)
    probs: Tensor  # (E, S) that the candidate is an instance and passes every filter
    preference: Tensor  # (E, S) learned logits that order candidates in the absence of a selector
    relation_keys: Tensor  # (E, S, 2) the exact order that the relations imply
    instance_certainty: Tensor  # (E,)
    filter_certainty: Tensor  # (E,) that of `probs`


class Selection(NamedTuple):
    probs: Tensor  # (E, S) that the candidate is selected
    eligible: Tensor  # (E, S) that it is one of those ranked
    placement: Tensor  # (E, S) its offset from the image's center in the selector's direction
    certainty: Tensor  # (E,)


class SelectorHead(nn.Module):
    base_weights: Tensor
    is_size: Tensor
    is_depth: Tensor

    def __init__(self, config: ComposerNetworkConfig) -> None:
        super().__init__()
        self.config = config
        weights = [[_BASE_WEIGHTS[s].get(m, 0.0) for m in _MEASURES] for s in (None, *SELECTORS)]
        register_constant(self, "base_weights", torch.tensor(weights))
        is_size = [name in SIZE_WEIGHTS for name in SELECTOR_NAMES]
        register_constant(self, "is_size", torch.tensor(is_size))
        is_depth = [name in ("front", "back") for name in SELECTOR_NAMES]
        register_constant(self, "is_depth", torch.tensor(is_depth))
        self.corrections = nn.Parameter(torch.zeros(len(weights), len(_MEASURES)))
        self.selector_embedding = nn.Embedding(len(weights), 8)
        self.prior_head = build_mlp(8 + 6, config.width // 2, 2)
        self.temperatures = nn.Parameter(torch.tensor([0.5, 1.0, 1.0]))

    def forward(self, inputs: SelectionInput) -> Selection:
        entities, boxes = inputs.entities, inputs.boxes
        # The phrase presupposes a match, so uncertain probabilities are partly normalized.
        exponent = self.temperatures[0].clamp(0, 1) * (1 - inputs.filter_certainty[:, None])
        probs = inputs.probs / inputs.probs.amax(1, keepdim=True).clamp(min=1e-4) ** exponent
        # (E, S, S) that two candidates are different objects
        distinct = 1 - 2 * geometry.elementwise_iou(boxes[:, :, None], boxes[:, None]).square()
        off_diagonal = 1 - torch.eye(boxes.shape[1], device=boxes.device)
        distinct = distinct.clamp(min=0).lerp(
            off_diagonal, inputs.instance_certainty[:, None, None]
        )

        no_negation = torch.zeros_like(entities.group_negated)
        for side, is_active, negated in (
            (entities.zone, entities.zone > 0, no_negation),
            (entities.group, entities.has_group, entities.group_negated),
        ):
            if is_active.any():
                within = self._compute_side_probs(inputs, probs, distinct, side, is_active, negated)
                probs = probs * within.where(is_active[:, None], 1)
        selected, eligible, placement = self._select_ranks(inputs, probs, distinct)
        uses_depth = self.is_depth[torch.stack([entities.selector, entities.zone, entities.group])]
        is_determined = ~uses_depth.any(0) | (inputs.probs.count_nonzero(1) == 0)
        return Selection(selected, eligible, placement, inputs.filter_certainty * is_determined)

    def _compute_side_probs(
        self,
        inputs: SelectionInput,
        probs: Tensor,
        distinct: Tensor,
        side: Tensor,
        is_active: Tensor,
        negated: Tensor,
    ) -> Tensor:
        """Return the probability (E, S) that no instance is clearly farther toward `side` (E,)."""
        exactness = self._get_exactness(inputs, side) * is_active
        keys = self._compute_exact_keys(inputs, probs, side, exactness)[..., 0]
        scores = self._score_geometry(_compute_measures(inputs.boxes, probs), side, keys)
        scores = scores.where(side[:, None] > 0, inputs.preference) / _SHARPNESS
        margins = (
            3 * self.temperatures[1] * (scores[:, None] - scores[:, :, None])
            - 5 * self.temperatures[2]
        )
        within = 1 - compute_any_prob(margins.sigmoid() * probs[:, None] * distinct)
        exact = torch.zeros_like(within)
        for row in exactness.nonzero()[:, 0].tolist():
            is_strict = bool(negated[row]) or SELECTOR_NAMES[side[row]] in ("corner", "end")
            exact[row] = ordering.select_group(
                keys[row], probs[row].detach(), is_strict=is_strict, config=self.config.geometry
            )
        within = within.lerp(exact, exactness[:, None])
        return torch.where(negated[:, None], 1 - within, within)

    def _select_ranks(
        self, inputs: SelectionInput, probs: Tensor, distinct: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        entities, selector = inputs.entities, inputs.entities.selector
        exactness = self._get_exactness(inputs, selector)
        measures = _compute_measures(inputs.boxes, probs)
        countable, salience, placement = self._predict_priors(inputs, probs, measures)
        # Sizes and layouts are read from the boxes alone, so no prior may reorder them.
        uses_priors = ~self.is_size[selector] & (selector <= len(SELECTORS))
        prior_weight = (uses_priors * (1 - exactness))[:, None]
        probs = probs * (1 - prior_weight * (1 - countable))
        keys = self._compute_exact_keys(inputs, probs, selector, exactness)
        scores = self._score_geometry(measures, selector, keys[..., 0])
        scores = scores + prior_weight * (salience + inputs.preference)

        precedes = (scores[:, None] - scores[:, :, None]).sigmoid()  # (E, S, S) j before i
        if exact_rows := exactness.nonzero()[:, 0].tolist():
            strict = torch.stack(list(map(ordering.compute_strict_order, keys)))
            precedes = precedes.lerp(strict, exactness[:, None, None])
        others = probs[:, None] * distinct
        selected = probs * compute_rank_probs(precedes * others, inputs.rank_mask)
        is_superlative = self.is_size[selector] & (entities.last_rank == 1)
        if is_superlative.any():
            weighted = self._presuppose_runner_up(selected, (1 - precedes) * others)
            selected = weighted.where(is_superlative[:, None], selected)
        if exact_rows:
            shared = torch.stack(
                list(map(ordering.spread_over_ties, selected, probs, keys, strict=True))
            )
            selected = selected.lerp(shared, exactness[:, None])
        selected = torch.where(entities.selector_negated[:, None], probs - selected, selected)
        return selected.where(entities.count[:, None] != ALL, probs).clamp(0, 1), probs, placement

    def _predict_priors(
        self, inputs: SelectionInput, probs: Tensor, measures: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return (E, S) the probability of being counted, a salience logit, and the placement.

        People skip tiny background instances, and refer to a prominent one by default.
        """
        entities = inputs.entities
        selector = entities.selector.where(entities.selector <= len(SELECTORS), 0)
        log_area = geometry.box_sizes(inputs.boxes).prod(-1).log()
        offsets = geometry.box_centers(inputs.boxes) - 0.5
        placement = (offsets @ self.base_weights[selector, :2, None])[..., 0]
        largest = (probs.square() * log_area.exp()).amax(1, keepdim=True).clamp(min=1e-6).log()
        columns = [
            (log_area - largest) / 2,
            log_area / 3 + 1,
            measures[..., _MEASURES.index("off_image")],
            3 * placement,
            (entities.first_rank > 1)[:, None].expand_as(probs),
            (entities.count != 1)[:, None].expand_as(probs),
        ]
        word = self.selector_embedding(selector)[:, None].expand(*probs.shape, -1)
        countable, salience = self.prior_head(
            torch.cat([word, torch.stack(columns, -1)], -1)
        ).unbind(-1)
        return (countable + 4).sigmoid(), salience, placement

    def _presuppose_runner_up(self, selected: Tensor, follows: Tensor) -> Tensor:
        """Reweigh `selected` (E, S), since "the smallest cup" implies that a larger cup exists."""
        lone_weight = self.config.answer.lone_superlative_weight
        weighted = selected * (lone_weight + (1 - lone_weight) * compute_any_prob(follows))
        return F.normalize(weighted, p=1, eps=1e-12) * selected.sum(1, keepdim=True)

    def _get_exactness(self, inputs: SelectionInput, selector: Tensor) -> Tensor:
        """Return the weight (E,) of the geometric order. Boxes do not determine depth."""
        certainty = inputs.instance_certainty.where(selector > 0, inputs.filter_certainty)
        return certainty * ~self.is_depth[selector]

    def _score_geometry(self, measures: Tensor, selector: Tensor, exact_keys: Tensor) -> Tensor:
        """Return logits (E, S) for `selector`. A layout selector has no learned weights."""
        is_learned = selector <= len(SELECTORS)
        weights = (self.base_weights + 0.3 * self.corrections)[selector * is_learned]
        return (_SHARPNESS * (measures @ weights[..., None])[..., 0]).where(
            is_learned[:, None], exact_keys
        )

    def _compute_exact_keys(
        self, inputs: SelectionInput, probs: Tensor, selector: Tensor, exactness: Tensor
    ) -> Tensor:
        """Return keys (E, S, 2): the selector's where they are needed, else the relations'."""
        keys = inputs.relation_keys.clone()
        is_needed = ((exactness > 0) & ~self.is_depth[selector]) | (selector > len(SELECTORS))
        for row in is_needed.nonzero()[:, 0].tolist():
            if name := SELECTOR_NAMES[selector[row]]:
                shape = inputs.shapes[row]
                boxes = inputs.boxes[row] * shape.tile(2)
                keys[row] = ordering.compute_sort_keys(
                    name, boxes, probs[row].detach(), shape, self.config.geometry
                )
        return keys


def _compute_measures(boxes: Tensor, probs: Tensor) -> Tensor:
    """Return `_MEASURES` (E, S, measures), with lengths in units of the instances' size."""
    weights = F.normalize(probs.detach().square(), p=1, eps=1e-8)[..., None]  # (E, S, 1)
    sizes, centers = geometry.box_sizes(boxes), geometry.box_centers(boxes)
    unit = (weights * sizes).sum(1, keepdim=True).clamp(0.03, 0.3) / 2  # (E, 1, 2)
    offsets = (centers - (weights * centers).sum(1, keepdim=True)) / unit
    order = (4 * (offsets[:, None] - offsets[:, :, None])).tanh()  # (E, S, S, 2)
    balance = (order * probs.detach()[:, None, :, None]).sum(2).abs()
    spread = F.normalize((weights * offsets.square()).sum(1, keepdim=True) + 0.1, p=1, dim=-1)
    columns = [
        *offsets.unbind(-1),
        boxes[..., 3] / unit[..., 1],
        *(2 * sizes.log()).unbind(-1),
        offsets.norm(dim=-1),
        4 * (centers - 0.5).norm(dim=-1),
        (balance * spread).sum(-1),
    ]
    return torch.stack(columns, dim=-1)
