"""The composer's optional inputs and its outputs, for P phrases, E entities and M checks."""

from typing import NamedTuple

from torch import Tensor

from refexp.modeling.composer.graph import Graph


class Residuals(NamedTuple):
    """Logits from other models, added to the composer's except where labels or pixels decide."""

    instances: Tensor | None = None  # (E, S)
    nouns: Tensor | None = None  # (E,)
    checks: Tensor | None = None  # (M, S) before negation
    choice: Tensor | None = None  # (P, S)


class Answer(NamedTuple):
    """The per-phrase fields of `ComposerOutput`, which are first computed for each operand."""

    modifier_log_probs: Tensor
    relation_log_probs: Tensor
    choice: Tensor
    members: Tensor
    answer: Tensor
    contexts: Tensor
    presence_logit: Tensor
    correctness_logit: Tensor
    certainty: Tensor
    is_plural: Tensor
    has_count_mismatch: Tensor
    is_unverified: Tensor


class ComposerOutput(NamedTuple):
    """A phrase's S candidates are the shortlist of its root entity."""

    instances: Tensor  # (E, S) logit of being one whole instance of the noun, if it is present
    nouns: Tensor  # (E,) logit that it is present
    checks: Tensor  # (M, S) logit of each check, before negation
    entity_probs: Tensor  # (E, S) probability that the entity refers to the candidate
    modifier_log_probs: Tensor  # (P, S) that every modifier is true of the candidate
    relation_log_probs: Tensor  # (P, S) and every relation, comparison, grid line and exclusion
    choice: Tensor  # (P, S) log-probability of being the target, if there is exactly one
    members: Tensor  # (P, S) logit of being among the targets of a plural
    answer: Tensor  # (P, S) True for the best answer's boxes
    contexts: Tensor  # (P, S) pool index of each candidate's landmark, or -1
    presence_logit: Tensor  # (P,) that some object matches the phrase
    correctness_logit: Tensor  # (P,) that one does, and `answer` is exactly the targets
    certainty: Tensor  # (P,) in [0, 1]; at 1, labels and geometry determine the two logits
    is_plural: Tensor  # (P,) `members` ranks the candidates, not `choice`
    has_count_mismatch: Tensor  # (P,) a stated count or rank disagrees with the instances
    is_unverified: Tensor  # (P,) part of the phrase could not be checked

    def get_answer_indexes(self, graph: Graph) -> list[list[int]]:
        """Return each phrase's answer as pool indexes, best first."""
        scores = self.members.where(self.is_plural[:, None], self.choice)
        order = scores.argsort(dim=1, descending=True, stable=True)
        indexes = graph.shortlists[graph.roots].where(self.answer, -1).gather(1, order)
        return [[index for index in row if index >= 0] for row in indexes.tolist()]
