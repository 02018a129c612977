"""Turns each operand's probabilities into an answer, with its presence and correctness logits."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.modeling.base import build_mlp
from refexp.modeling.composer.config import AnswerConfig, ComposerNetworkConfig
from refexp.modeling.composer.execution import Execution
from refexp.modeling.composer.graph import Graph, select_rows
from refexp.modeling.composer.instances import PADDING_LOGIT
from refexp.modeling.composer.outputs import Answer, Residuals
from refexp.modeling.composer.probability import compute_any_prob, to_logit
from refexp.structures import geometry
from refexp.structures.parse_tree import ALL

_SUMMARY_DIM, _STATISTIC_DIM, _MARGIN_DIM = 8, 21, 5
_MIN_LOGIT = -9.0  # of the heads' inputs


class AnswerHead(nn.Module):
    """Q operands. Each learned logit moves to its exact value as the certainty rises."""

    def __init__(self, config: ComposerNetworkConfig) -> None:
        super().__init__()
        self.config, width = config.answer, config.width
        self.sharpness = nn.Parameter(torch.ones(()))
        self.member_head = build_mlp(5, width // 2, 1)
        self.summary_projection = nn.Linear(width, _SUMMARY_DIM)
        self.presence_head = build_mlp(_SUMMARY_DIM + _STATISTIC_DIM, width, 1)
        self.correctness_head = build_mlp(_SUMMARY_DIM + _STATISTIC_DIM + _MARGIN_DIM, width, 1)

    def forward(self, state: Execution, residuals: Residuals) -> Answer:
        graph, rows = state.graph, state.graph.operands.entity
        valid_mask, count = graph.valid_mask[rows], graph.entities.count[rows]
        entity_probs, certainty = state.entity_probs[rows], state.certainty[rows]
        log_probs = (entity_probs + 1e-7).log()
        scores = self.sharpness * log_probs
        if residuals.choice is not None:
            scores = scores + residuals.choice[graph.operands.phrase]
        scores = scores.lerp(log_probs, certainty[:, None])
        choice = scores.masked_fill(~valid_mask, -1e4).log_softmax(-1)
        factors = [
            state.instances.logits[rows].clamp(min=_MIN_LOGIT),
            state.modifiers.log_probs[rows],
            state.relation_log_probs[rows],
        ]
        members = self._predict_members(graph, entity_probs, factors)
        members = members.lerp(to_logit(entity_probs), certainty[:, None])
        members = members.masked_fill(~valid_mask, PADDING_LOGIT)
        answer = _select_answer(state, choice, members, self.config)

        summary = self._summarize(state, choice, answer, [*factors, log_probs])
        presence = state.instances.noun_logits[rows] / 2 + self.presence_head(summary)[:, 0]
        correctness = self._predict_correctness(summary, choice, members, answer, presence, count)
        exact_presence = entity_probs.sum(1).minimum(compute_any_prob(state.match_probs[rows]))
        exact_correctness = torch.where(
            count == 1,
            entity_probs.amax(1) / entity_probs.sum(1).clamp(min=1),
            entity_probs.where(answer, 1 - entity_probs).prod(1).minimum(exact_presence),
        )
        has_count_mismatch = _reduce_by_operand(graph, state.has_count_mismatch)
        is_unverified = _reduce_by_operand(graph, state.is_unverified)
        is_unverified |= (answer & graph.label_conflicts[rows]).any(1)
        exact_correctness = exact_correctness * ~has_count_mismatch
        correctness = correctness.lerp(to_logit(exact_correctness), certainty)
        return Answer(
            modifier_log_probs=factors[1],
            relation_log_probs=factors[2],
            choice=choice,
            members=members,
            answer=answer,
            contexts=state.contexts[rows],
            presence_logit=presence.lerp(to_logit(exact_presence), certainty),
            correctness_logit=correctness.clamp(max=0).where(is_unverified, correctness),
            certainty=certainty,
            is_plural=count != 1,
            has_count_mismatch=has_count_mismatch,
            is_unverified=is_unverified,
        )

    def _predict_members(self, graph: Graph, entity_probs: Tensor, factors: list[Tensor]) -> Tensor:
        rows, logits, log_probs = (
            graph.operands.entity,
            to_logit(entity_probs),
            (entity_probs + 1e-7).log(),
        )
        columns = [logits, log_probs - log_probs.amax(1, keepdim=True), *factors]
        correction = self.member_head(torch.stack(columns, -1).clamp(min=_MIN_LOGIT) / 3)[..., 0]
        logits = (logits + 2 * correction).masked_fill(~graph.valid_mask[rows], PADDING_LOGIT)
        is_nested = find_nested_duplicates(graph.boxes[rows], logits, self.config)
        is_nested &= graph.label_weights[rows] == 0
        return logits - self.config.nested_penalty * is_nested

    def _summarize(
        self, state: Execution, choice: Tensor, answer: Tensor, factors: list[Tensor]
    ) -> Tensor:
        """Return features (Q, _SUMMARY_DIM + _STATISTIC_DIM) of how well the answer matches."""
        rows, instances = state.graph.operands.entity, state.instances
        instance_logits, modifier_log_probs, relation_log_probs, _ = factors
        weights = F.normalize(answer + 0.2 * choice.exp(), p=1).detach()
        instance_weights = instance_logits.softmax(-1).detach()
        best_match = F.logsigmoid(instance_logits) + modifier_log_probs + relation_log_probs
        statistics = [
            *((weights * values).sum(1).clamp(min=_MIN_LOGIT) / 2 for values in factors),
            (instance_weights * modifier_log_probs.exp()).sum(1),
            (instance_weights * relation_log_probs.exp()).sum(1),
            (weights * state.placement[rows]).sum(1) * 3,
            instances.noun_logits[rows] / 3,
            state.landmark_log_probs[rows].clamp(min=_MIN_LOGIT) / 2,
            instances.probs[rows].sum(1).log1p(),
            state.entity_probs[rows].sum(1).log1p(),
            best_match.amax(1).clamp(min=_MIN_LOGIT) / 2,
            instance_logits.amax(1) / 3,
            *_describe_structure(state.graph),
        ]
        hidden = self.summary_projection((weights[..., None] * instances.hidden[rows]).sum(1))
        return torch.cat([hidden, torch.stack(statistics, dim=-1)], dim=-1)

    def _predict_correctness(
        self,
        summary: Tensor,
        choice: Tensor,
        members: Tensor,
        answer: Tensor,
        presence: Tensor,
        count: Tensor,
    ) -> Tensor:
        set_log_prob = F.logsigmoid(members * (2 * answer - 1)).sum(1).clamp(min=-8)
        padded = F.pad(choice, (0, 1), value=_MIN_LOGIT)
        best, second = padded.topk(2).values.clamp(min=_MIN_LOGIT).T
        is_single = (count == 1).float()
        margins = [is_single * best * 2, is_single * second / 3, (1 - is_single) * set_log_prob / 2]
        margins += [answer.sum(1).float().log1p(), F.logsigmoid(presence)]
        return self.correctness_head(
            torch.cat([summary, torch.stack(margins, dim=-1)], dim=-1).detach()
        )[:, 0]


def find_nested_duplicates(boxes: Tensor, members: Tensor, config: AnswerConfig) -> Tensor:
    """Return (Q, S) True for a box that lies inside a more probable member, or around one."""
    intersections = geometry.intersection_area(boxes[:, :, None], boxes[:, None])
    areas = geometry.box_sizes(boxes).prod(-1, keepdim=True)
    is_inside = intersections / areas > config.nested_fraction  # (Q, S, S)
    is_better = members[:, None] > members[:, :, None].clamp(min=0)
    return ((is_inside | is_inside.mT) & is_better).any(-1)


def select_likely_members(members: Tensor, config: AnswerConfig) -> Tensor:
    """Return (Q, S) the members of a plural without a count, given their logits."""
    ranks = _rank_descending(members)
    threshold = members.amax(1, keepdim=True) - config.member_margin
    is_likely = members > threshold.clamp(0, config.max_member_threshold)
    # A plural presupposes two members, so the second needs less evidence than the third.
    return is_likely | (ranks == 0) | ((ranks == 1) & (members > config.second_member_threshold))


def _select_answer(
    state: Execution, choice: Tensor, members: Tensor, config: AnswerConfig
) -> Tensor:
    """Return (Q, S) the best candidate, the best `count`, or every likely member."""
    graph, rows = state.graph, state.graph.operands.entity
    count, entity_probs = graph.entities.count[rows, None], state.entity_probs[rows]
    is_exact = state.certainty[rows, None] == 1
    is_member = torch.where(
        is_exact,
        entity_probs > entity_probs.amax(1, keepdim=True) / 2,
        select_likely_members(members, config),
    )
    is_top = _rank_descending(choice.where(count == 1, members)) < count
    # An exclusion leaves fewer than the stated count.
    has_exclusion = torch.isin(rows, graph.late_exclusions.entity)[:, None]
    answer = is_member.where((count == ALL) | has_exclusion, is_top)
    is_excluded = (graph.label_weights[rows] > 0) & (graph.label_probs[rows] == 0)
    return answer & graph.valid_mask[rows] & ~is_excluded & ~(is_exact & (entity_probs == 0))


def _rank_descending(scores: Tensor) -> Tensor:
    return scores.argsort(dim=1, descending=True, stable=True).argsort(dim=1)


def _reduce_by_operand(graph: Graph, flags: Tensor) -> Tensor:
    """Return (Q,) whether any entity in each operand's tree has its flag (E,) set."""
    return graph.entities.operand[flags].bincount(minlength=len(graph.operands.entity)) > 0


def _describe_structure(graph: Graph) -> list[Tensor]:
    """Return eight features (Q,) of each operand's tree."""
    rows = graph.operands.entity
    entities = select_rows(graph.entities, rows)
    features = [
        entities.selector + entities.group > 0,
        entities.first_rank.log(),
        entities.count == ALL,
        entities.count.clamp(min=1).log(),
    ]
    for table in (graph.modifiers, graph.relations):
        for negated in (False, True):
            owners = table.entity[table.negated == negated]
            features.append(owners.bincount(minlength=len(graph.shortlists))[rows].log1p())
    return [feature.float() for feature in features]
