"""Combines the answers of a phrase's operands: "the cup and the spoon", "the knife or the fork"."""

import torch
from torch import Tensor

from refexp.modeling.composer.graph import Graph, select_rows
from refexp.modeling.composer.outputs import Answer
from refexp.modeling.composer.probability import compute_any_prob, to_log_prob, to_logit
from refexp.structures.parse_tree import CONJUNCTIONS, Conjunction


def merge_operands(graph: Graph, operands: Answer) -> Answer:
    """Return one row for each phrase from the rows of its `operands`."""
    if len(graph.operands.phrase) == len(graph.roots):
        return operands
    answers = []
    for phrase in range(len(graph.roots)):
        rows = (graph.operands.phrase == phrase).nonzero()[:, 0]
        conjunction = CONJUNCTIONS[graph.operands.conjunction[rows[0]]]
        if len(rows) == 1:
            answers.append(select_rows(operands, int(rows)))
        else:
            answers.append(_merge_answers(select_rows(operands, rows), conjunction))
    return Answer(*map(torch.stack, zip(*answers, strict=True)))


def _merge_answers(operands: Answer, conjunction: Conjunction) -> Answer:
    """Merge K `operands`, which share a shortlist, into one unbatched answer."""
    is_present = operands.presence_logit > 0
    # An alternative that could only be guessed yields to one that was verified.
    if conjunction != "and" and (is_present & ~operands.is_unverified).any():
        operands = select_rows(operands, ~operands.is_unverified)
    presence, correctness = operands.presence_logit.sigmoid(), operands.correctness_logit.sigmoid()
    best = presence.argmax()
    weights = presence / presence.sum().clamp(min=1e-12)
    choice = to_log_prob(weights @ operands.choice.exp())
    is_plural = operands.is_plural.any() | (conjunction != "or")
    is_unverified = torch.zeros_like(is_plural)
    if conjunction == "and":
        is_included = torch.ones_like(operands.is_plural)
        merged_presence, merged_correctness = presence.prod(), correctness.prod()
        # Two singular operands that name one box are a misparse, or one of them is wrong.
        is_unverified = (operands.answer[~operands.is_plural].sum(0) > 1).any()
    elif is_plural:
        is_included = (presence > 0.5).index_fill(0, best, True)
        merged_presence = compute_any_prob(presence)
        merged_correctness = correctness.where(is_included, 1 - presence).prod()
    else:
        is_included = (operands.answer == operands.answer[best]).all(1)
        merged_presence = compute_any_prob(presence)
        merged_correctness = correctness[best] * weights[is_included].sum()
        choice = _promote_answer(choice, operands.answer[best])

    included = select_rows(operands, is_included)
    # A singular operand's choice is its only member.
    members = included.members.where(included.is_plural[:, None], to_logit(included.choice.exp()))
    sources = (members + 1e3 * included.answer).argmax(0, keepdim=True)  # (1, S) by candidate
    return Answer(
        modifier_log_probs=included.modifier_log_probs.gather(0, sources)[0],
        relation_log_probs=included.relation_log_probs.gather(0, sources)[0],
        choice=choice,
        members=members.gather(0, sources)[0],
        answer=included.answer.any(0),
        contexts=included.contexts.gather(0, sources)[0],
        presence_logit=to_logit(merged_presence),
        correctness_logit=to_logit(merged_correctness),
        certainty=operands.certainty.min(),
        is_plural=is_plural,
        has_count_mismatch=included.has_count_mismatch.any(),
        is_unverified=included.is_unverified.any() | is_unverified,
    )


def _promote_answer(choice: Tensor, answer: Tensor) -> Tensor:
    """Break a tie in `choice` (S,) in favor of `answer`."""
    return (choice + 1e-4 * answer).log_softmax(0)
