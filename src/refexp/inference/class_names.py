"""The class of a box: the noun that a phrase asked for, or else the model's own name for it."""

from collections.abc import Sequence

import torch

from refexp.inference.composer_grounder import ComposerGrounder
from refexp.inference.generation.naming import predict_box_names
from refexp.inference.grounder import Grounder
from refexp.modeling.text.embeddings import GENERIC_NOUN
from refexp.structures.candidates import Candidates
from refexp.structures.parse_tree import ALL, Entity


def get_requested_nouns(grounder: Grounder, phrase: str, indexes: Sequence[int]) -> list[str]:
    """Return the noun of `phrase` for each box in `indexes`, or "" if it has none."""
    if not (indexes and isinstance(grounder, ComposerGrounder)):
        return [""] * len(indexes)
    target = grounder.parse_phrase(phrase).target
    nouns = list(dict.fromkeys(operand.noun for operand in (target, *target.conjuncts)))
    if len(nouns) == 1:
        return nouns * len(indexes)
    # "The cup and the spoon": each box takes the operand's noun that fits it best.
    nouns = [noun for noun in nouns if noun]
    compositions = grounder.first_pass.compose_trees([Entity(noun, count=ALL) for noun in nouns])
    probs = torch.stack([composition.member_probs for composition in compositions])  # (nouns, N)
    return [nouns[row] for row in probs[:, list(indexes)].argmax(0).tolist()]


def classify_boxes(
    grounder: Grounder, candidates: Candidates, indexes: list[int]
) -> list[tuple[str, float]]:
    """Return the class name of each box in `indexes`, and its probability."""
    if not (indexes and isinstance(grounder, ComposerGrounder)):
        return [
            (candidates.labels[index] or GENERIC_NOUN, float(candidates.scores[index]))
            for index in indexes
        ]
    names = predict_box_names(grounder.context, indexes)
    return [(names[index].noun, min(names[index].probability, 1.0)) for index in indexes]
