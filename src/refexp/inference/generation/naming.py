"""Open-vocabulary naming of boxes."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from refexp.inference.context import SceneContext
from refexp.language.en.lexicon import get_section_entries
from refexp.language.en.nouns import get_category_names
from refexp.language.en.rendering import is_person
from refexp.modeling.text.embeddings import GENERIC_NOUN
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.structures import geometry

_COMMON_NOUN_GROUPS = (
    "common person", "person", "animal", "clothing", "body part", "part", "support", "container",
    "vehicle", "thing", "stuff", "compound", "scene",
)  # fmt: skip


class BoxName(NamedTuple):
    noun: str
    probability: float  # that `noun` is correct
    nouns: dict[str, float]  # probability of each alternative noun


def predict_box_names(context: SceneContext, indexes: list[int]) -> dict[int, BoxName]:
    """Name each box by its label, else a confident class head, else the zero-shot scores."""
    bank, decoding = context.networks.text_embedder.bank, context.decoding
    config = context.networks.generation
    target_indexes = context.candidate_features.scores.new_tensor(indexes, dtype=torch.long)
    pool, (detector, backbone) = (
        context.candidate_features.select(target_indexes),
        context.score_names(),
    )
    # The backbone scores an eagle's head as "eagle", so penalize names that the detector scores
    # higher on an enclosing box.
    area = geometry.box_sizes(context.candidate_features.boxes).prod(-1)
    containment = (
        geometry.intersection_area(pool.boxes[:, None], context.candidate_features.boxes)
        / area[target_indexes, None]
    )
    enclosing_mask = containment > config.enclosing_containment  # (targets, N)
    enclosing_mask &= area > config.enclosing_area_ratio * area[target_indexes, None]
    enclosing_logits = [
        detector[row].amax(0) if row.any() else detector[i]
        for i, row in zip(indexes, enclosing_mask, strict=True)
    ]
    enclosing_margin = (torch.stack(enclosing_logits) - detector[target_indexes]).clamp(min=0)
    name_priors = _compute_name_priors(tuple(bank.names), context.ensemble.modules.vocabulary).to(
        area.device
    )
    terms = (detector[target_indexes], backbone[target_indexes], -enclosing_margin, name_priors)
    logits = torch.stack(torch.broadcast_tensors(*terms), dim=-1) @ area.new_tensor(
        decoding.naming_weights
    )
    name_probs, rows = logits.softmax(-1).topk(min(config.top_names, len(bank.names)))
    class_probs, class_indexes = pool.class_logits.sigmoid().max(1)
    is_custom = torch.zeros_like(class_probs, dtype=torch.bool)
    if custom_count := len(context.networks.custom_classes):  # custom classes take priority
        custom_probs, custom_indexes = pool.class_logits[:, -custom_count:].sigmoid().max(1)
        is_custom = custom_probs >= decoding.own_name_from
        class_indexes = (custom_indexes + pool.class_logits.shape[1] - custom_count).where(
            is_custom, class_indexes
        )
        class_probs = custom_probs.where(is_custom, class_probs)
    banned_words, names = set(context.ensemble.modules.vocabulary.banned_words), {}
    for row, index in enumerate(indexes):
        hypotheses = [
            (bank.names[name_row], bank.canonical_names[name_row], probability)
            for name_row, probability in zip(
                rows[row].tolist(), name_probs[row].tolist(), strict=True
            )
        ]
        name = _select_name(
            [
                hypothesis
                for hypothesis in hypotheses
                if banned_words.isdisjoint(hypothesis[0].split())
            ],
            decoding.name_from,
            config.compound_bonus,
        )
        category, class_prob = (
            context.networks.class_names[int(class_indexes[row])],
            float(class_probs[row]),
        )
        min_class_prob = min(decoding.class_name_from, max(name.probability, config.min_class_prob))
        if index < len(context.labels) and (label := context.labels[index]):
            name = BoxName(label, 1.0, {label: 1.0})
        elif category != GENERIC_NOUN and (is_custom[row] or class_prob >= min_class_prob):
            name = BoxName(
                category,
                max(class_prob, name.nouns.get(category, 0)),
                name.nouns | dict.fromkeys(get_category_names(category), class_prob),
            )
        names[index] = name
    return names


@lru_cache(2)
def _compute_name_priors(names: tuple[str, ...], vocabulary: Vocabulary) -> Tensor:
    """Return (K,): 1 for a common noun of the grammar, plus 1 for a word in `vocabulary`."""
    common_nouns = get_section_entries(*_COMMON_NOUN_GROUPS)
    return torch.tensor([float(name in common_nouns) + (name in vocabulary) for name in names])


def _select_name(
    hypotheses: list[tuple[str, str, float]], min_prob: float, compound_bonus: float
) -> BoxName:
    """Return the most probable noun, adding each compound's probability to its head noun."""
    mass: dict[str, float] = defaultdict(float)
    for name, canonical, probability in hypotheses:
        head_noun = "person" if is_person(name) else name.rpartition(" ")[2]
        for noun in {name, canonical, head_noun}:
            mass[noun] += probability
    proposed_names = [name for name, _, _ in hypotheses]
    options = [noun for noun in mass if noun in proposed_names or noun == "person"]
    noun = max(
        options,
        key=lambda option: mass[option] * (compound_bonus if " " in option else 1),
        default=GENERIC_NOUN,
    )
    if mass[noun] < min_prob:
        return BoxName(GENERIC_NOUN, 0.0, dict(mass))
    return BoxName(noun, mass[noun], dict(mass))
