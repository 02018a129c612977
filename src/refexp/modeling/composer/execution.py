"""Executes a graph level by level: landmarks and exclusions first, then the entities above them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.config.training import Pooling
from refexp.modeling.composer.config import ComposerNetworkConfig
from refexp.modeling.composer.exact_relations import (
    BoxSet,
    ExactRelation,
    evaluate_comparison,
    evaluate_relation,
)
from refexp.modeling.composer.graph import Graph, RelationTable, select_rows
from refexp.modeling.composer.grid import evaluate_grid_lines
from refexp.modeling.composer.instances import Instances
from refexp.modeling.composer.modifiers import Modifiers
from refexp.modeling.composer.probability import to_log_prob, to_prob
from refexp.modeling.composer.relations import RelationHead
from refexp.modeling.composer.selection import Selection, SelectionInput, SelectorHead
from refexp.structures.parse_tree import ALL, COMPARATORS, PREPOSITIONS


class Execution:
    """The state of one forward pass. Tensors with gradients are replaced, never modified."""

    def __init__(
        self,
        graph: Graph,
        instances: Instances,
        modifiers: Modifiers,
        preference: Tensor,
        config: ComposerNetworkConfig,
    ) -> None:
        self.graph, self.instances, self.modifiers, self.config = (
            graph,
            instances,
            modifiers,
            config,
        )
        zeros = torch.zeros_like(instances.probs)  # (E, S)
        self.preference = preference
        self.relation_log_probs = zeros
        self.match_probs = zeros  # of being an instance that passes every filter
        self.entity_probs = zeros
        self.placement = zeros
        self.contexts = torch.full_like(graph.shortlists, -1)
        self.landmark_log_probs = zeros[:, 0]  # that the entity's landmarks exist
        self.certainty = zeros[:, 0].clone()
        self.has_count_mismatch = torch.zeros_like(graph.is_truncated)
        self.is_unverified = graph.entities.is_unverified.clone()
        self._filter_certainty = modifiers.certainty.clone()  # (E, S)
        self._relation_keys = zeros.new_zeros(*zeros.shape, 2)

    def run_levels(
        self, relation_head: RelationHead, selector_head: SelectorHead, pooling: Pooling
    ) -> None:
        graph, levels = self.graph, self.graph.entities.level
        for level in range(int(levels.max()) + 1):
            is_active = levels == level
            for rows in graph.split_rows(_find_rows(is_active[graph.relations.entity])):
                self._apply_relations(select_rows(graph.relations, rows), relation_head, pooling)
            for row in _find_rows(is_active[graph.comparisons.entity]).tolist():
                self._apply_comparison(row)
            for row in _find_rows(is_active[graph.grids.entity]).tolist():
                self._apply_grid_lines(row)
            for entity, other in _list_links(graph.early_exclusions, is_active):
                self._apply_filter(entity, 1 - self._get_probs(other), self.certainty[other])
            for rows in graph.split_rows(_find_rows(is_active)):
                self._select_candidates(rows, selector_head)
            for entity, other in _list_links(graph.late_exclusions, is_active):
                self._apply_late_exclusion(entity, other)
            for entity, other in _list_links(graph.unions, is_active):
                self._apply_union(entity, other)

    def _apply_relations(
        self, relations: RelationTable, head: RelationHead, pooling: Pooling
    ) -> None:
        owners, noun_logits = relations.entity, self.instances.noun_logits
        exactness = self._get_link_certainty(owners, relations.landmark, relations.second_landmark)
        exact: dict[int, ExactRelation] = {}
        for row in _find_rows(exactness > 0).tolist():
            if result := self._evaluate_relation(select_rows(relations, row)):
                exact[row] = result
            else:
                exactness[row] = 0

        log_probs = preference = torch.zeros_like(self.entity_probs[owners])
        contexts = torch.full_like(self.contexts[owners], -1)
        if (exactness < 1).any():
            checks = self.modifiers.check_logits[relations.check]
            output = head(self.graph, relations, self.entity_probs, noun_logits, checks, pooling)
            log_probs, contexts = F.logsigmoid(output.logits), output.contexts
            preference = output.preference * (1 - exactness[:, None])
        for row, result in exact.items():
            negated = relations.negated[row]
            probs = (
                log_probs[row]
                .exp()
                .lerp(1 - result.probs if negated else result.probs, exactness[row])
            )
            log_probs = _replace_row(log_probs, row, to_log_prob(probs))
            contexts[row] = result.contexts
            self._relation_keys[owners[row]] += result.keys.detach() * ~negated
        self.relation_log_probs = self.relation_log_probs.index_add(0, owners, log_probs)
        self.preference = self.preference.index_add(0, owners, preference)
        self._filter_certainty.scatter_reduce_(
            0, owners[:, None].expand_as(log_probs), exactness[:, None].expand_as(log_probs), "amin"
        )

        is_asserted, landmarks = ~relations.negated, relations.landmark
        exists = (
            F.logsigmoid(noun_logits[landmarks])
            + (self.entity_probs[landmarks].amax(1) + 1e-3).log()
        )
        self.landmark_log_probs = self.landmark_log_probs.index_add(0, owners, is_asserted * exists)
        for row in _find_rows(is_asserted & self.graph.entities.is_root[owners]).tolist():
            previous = self.contexts[owners[row]]  # an earlier relation has priority
            self.contexts[owners[row]] = previous.where(previous >= 0, contexts[row])

    def _evaluate_relation(self, relation: RelationTable) -> ExactRelation | None:
        entity, entities = int(relation.entity), self.graph.entities
        landmarks = self._get_landmarks(relation.landmark, relation.second_landmark)
        if relation.has_verb and len(landmarks[0].probs):
            return None  # boxes do not show an action
        preposition = PREPOSITIONS[relation.preposition]
        is_ranking = preposition in ("nearest", "farthest")
        if is_ranking and entities.selector[entity] + entities.group[entity] > 0:
            self.is_unverified[entity] = True  # two orders, of which only the selector's applies
        if entities.last_rank[entity] > 1 and preposition.startswith("just_"):
            preposition = "left_of" if preposition == "just_left_of" else "right_of"
        subject = self._get_subject(entity)
        is_match = subject.probs * to_prob(self.modifiers.log_probs[entity]) > 0
        return evaluate_relation(preposition, subject, is_match, *landmarks, self.config.geometry)

    def _apply_comparison(self, row: int) -> None:
        entity, first, second, comparator, negated = select_rows(self.graph.comparisons, row)
        certainty = self._get_link_certainty(entity, first, second)
        probs = evaluate_comparison(
            COMPARATORS[comparator],
            self._get_subject(int(entity)),
            self._get_landmarks(first, second),
            bool(self.graph.entities.is_other[first]),
            certainty,
            self.config.geometry,
        )
        probs = probs * self._get_noun_prob(int(first))
        self._apply_filter(int(entity), 1 - probs if negated else probs, certainty)

    def _apply_grid_lines(self, row: int) -> None:
        graph, grid = self.graph, select_rows(self.graph.grids, row)
        entity = int(grid.entity)
        probs, is_clear = evaluate_grid_lines(
            graph.get_scaled_boxes(entity),
            self.instances.probs[entity].detach(),
            graph.is_labeled[entity],
            grid,
            graph.line_mask[row],
            self.config.geometry,
        )
        self.is_unverified[entity] |= not is_clear
        self._apply_filter(entity, probs, self.instances.certainty[entity] * is_clear)

    def _apply_filter(self, entity: int, probs: Tensor, certainty: Tensor) -> None:
        log_probs = self.relation_log_probs[entity] + to_log_prob(probs)
        self.relation_log_probs = _replace_row(self.relation_log_probs, entity, log_probs)
        self._filter_certainty[entity].clamp_(max=certainty)

    def _select_candidates(self, rows: Tensor, head: SelectorHead) -> None:
        graph, entities = self.graph, select_rows(self.graph.entities, rows)
        log_probs = self.modifiers.log_probs[rows] + self.relation_log_probs[rows]
        probs = self.instances.probs[rows] * to_prob(log_probs)
        instance_certainty = self.instances.certainty[rows]
        # One filter that is certainly false decides a candidate, whatever the others are.
        certainty = self._filter_certainty[rows].masked_fill(probs == 0, 1).amin(1)
        certainty = certainty.minimum(instance_certainty)
        keys = self._relation_keys[rows]
        selection = head(
            SelectionInput(
                entities,
                graph.boxes[rows],
                graph.shapes[rows],
                graph.rank_mask[rows],
                probs,
                self.preference[rows],
                keys,
                instance_certainty,
                certainty,
            )
        )
        # "Next to a cup" is true beside any cup, so an unordered landmark keeps every match.
        is_ordered = entities.is_ranked | keys.flatten(1).any(1)
        has_zone = entities.zone > 0
        scale = probs.amax(1, keepdim=True).clamp(min=1e-12) ** ((1 - certainty[:, None]) / 2)
        landmarks = (scale * selection.eligible).where(has_zone[:, None], probs)
        landmarks = (scale * selection.probs).where(is_ordered[:, None], landmarks)
        entity_probs = selection.probs.where(entities.is_root[:, None], landmarks)
        self.entity_probs = self.entity_probs.index_put((rows,), entity_probs)
        self.match_probs = self.match_probs.index_put((rows,), probs)
        self.placement = self.placement.index_put((rows,), selection.placement)
        # An ordinal past the last instance is absent even if the filters are uncertain.
        is_past_end = (probs.count_nonzero(1) < entities.first_rank) & ~entities.selector_negated
        self.certainty[rows] = instance_certainty.where(is_past_end, selection.certainty)
        self._check_counts(rows, probs.detach(), selection)

    def _check_counts(self, rows: Tensor, probs: Tensor, selection: Selection) -> None:
        entities, config = select_rows(self.graph.entities, rows), self.config.answer

        def count_bounds(values: Tensor) -> tuple[Tensor, Tensor]:
            """Return how many candidates possibly count, and how many surely do."""
            best = values.amax(1, keepdim=True)
            max_count, min_count = ((values > p * best).sum(1) for p in config.countable_probs)
            return max_count, min_count

        max_count, min_count = count_bounds(probs)
        is_wrong_size = (entities.set_size > 0) & (
            entities.set_size.clamp(min_count, max_count) != entities.set_size
        )
        max_count, min_count = count_bounds(selection.eligible)
        is_too_few = (entities.last_rank > 1) & (max_count < entities.last_rank)
        is_too_many = entities.has_group & (entities.count > 1) & (min_count > entities.count)
        self.has_count_mismatch[rows] = is_wrong_size | is_too_few | is_too_many
        fill = (self.instances.probs[rows] > 0.5).sum(1) / self.graph.valid_mask[rows].sum(1)
        may_overflow = self.graph.is_truncated[rows] & (fill > config.overflow_fraction)
        needs_all = entities.is_ranked | (entities.count == ALL)
        self.is_unverified[rows] |= may_overflow & needs_all & (self.instances.certainty[rows] == 0)

    def _apply_late_exclusion(self, entity: int, other: int) -> None:
        excluded = self.entity_probs[entity] * self._get_probs(other)
        min_prob = self.config.answer.countable_probs[0] * self.entity_probs[entity].max()
        # In "the last three except the first", "first" was not meant among all the instances.
        if self.graph.entities.is_ranked[other] and excluded.max() <= min_prob:
            self.is_unverified[entity] = True
        self._set_probs(entity, self.entity_probs[entity] - excluded, other)

    def _apply_union(self, entity: int, other: int) -> None:
        entity_probs = self._get_probs(entity).maximum(self._get_probs(other))
        self._set_probs(entity, entity_probs, other)
        noun_logits = self.instances.noun_logits
        noun_logits = _replace_row(noun_logits, entity, noun_logits[[entity, other]].max())
        self.instances = self.instances._replace(noun_logits=noun_logits)

    def _set_probs(self, entity: int, entity_probs: Tensor, other: int) -> None:
        self.entity_probs = _replace_row(self.entity_probs, entity, entity_probs)
        self.certainty[entity] = self.certainty[[entity, other]].min()

    def _get_noun_prob(self, entity: int) -> Tensor:
        """Return the probability that the noun is present, or 1 if labels decide the instances."""
        prob = self.instances.noun_logits[entity].sigmoid()
        return prob.lerp(torch.ones_like(prob), self.instances.certainty[entity])

    def _get_probs(self, entity: int) -> Tensor:
        return self.entity_probs[entity] * self._get_noun_prob(entity)

    def _get_link_certainty(self, entity: Tensor, first: Tensor, second: Tensor) -> Tensor:
        landmark_certainty = self.certainty[first].minimum(self.certainty[second])
        return self.instances.certainty[entity].minimum(landmark_certainty)

    def _get_subject(self, entity: int) -> BoxSet:
        probs = self.instances.probs[entity].detach()
        return BoxSet(self.graph.get_scaled_boxes(entity), self.graph.shortlists[entity], probs)

    def _get_landmarks(self, first: Tensor, second: Tensor) -> tuple[BoxSet, BoxSet]:
        def get_box_set(row: int) -> BoxSet:
            graph, mask = self.graph, self.entity_probs[row] > 0
            boxes, is_plural = graph.get_scaled_boxes(row), bool(graph.entities.count[row] != 1)
            return BoxSet(
                boxes[mask], graph.shortlists[row, mask], self.entity_probs[row, mask], is_plural
            )

        return get_box_set(int(first)), get_box_set(int(second))


def _find_rows(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def _list_links(links: tuple[Tensor, Tensor], is_active: Tensor) -> list[list[int]]:
    return torch.stack(links, dim=1)[is_active[links[0]]].tolist()


def _replace_row(values: Tensor, row: int, replacement: Tensor) -> Tensor:
    return values.select_scatter(replacement, 0, row)
