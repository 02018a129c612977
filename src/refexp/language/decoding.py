"""Decoding of the parser's scores into a tagging, which is valid whatever the scores are."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from refexp.language.en.lexicon import get_section_entries
from refexp.language.tagging import NOUN_ROLES, TARGET_TRAITS, TRAITS, Role, Tag, Tagging
from refexp.language.tokenization import PAUSE, POSSESSIVE, Word, is_symbol

_TEXT_ROLES = (Role.TEXT, Role.NEGATED_TEXT)


class TagScores(NamedTuple):
    """The network's output for one phrase of P positions: the target, then each word."""

    # Log-probabilities (P, values) of "role", "inflected", "elided" and each trait.
    labels: dict[str, NDArray[np.float32]]
    owners: NDArray[np.float32]  # (P, P) logits
    english_prob: float = 1.0
    in_domain_prob: float = 0.0


def decode_tagging(words: list[Word], scores: TagScores) -> tuple[Tagging, float]:
    """Return the most probable tagging, and the product of the probabilities of its labels."""
    best = {name: log_probs.argmax(1).tolist() for name, log_probs in scores.labels.items()}
    best_log_probs = {name: log_probs.max(1).tolist() for name, log_probs in scores.labels.items()}
    tags = [Tag(elided=bool(best["elided"][0]))]
    log_prob = best_log_probs["elided"][0]
    is_in_text = False
    for position, word in enumerate(words, start=1):
        if word.text in (PAUSE, POSSESSIVE):
            tags.append(Tag())
            log_prob += scores.labels["role"][position, Role.OTHER]
            continue
        role = Role(best["role"][position])
        is_in_text = role in _TEXT_ROLES or (is_in_text and role == Role.CONTINUED)
        if is_symbol(word.text) and not is_in_text:
            role = Role.OTHER  # The coverage check reports it, unless it is an operator.
        elif role in (Role.SAME, Role.ANYTHING) and word.text not in get_section_entries("proform"):
            role = Role.LANDMARK
        inflected = role in NOUN_ROLES and bool(best["inflected"][position])
        can_be_head = role not in (*NOUN_ROLES, Role.SAME, Role.ANYTHING, Role.UNPARSED)
        tags.append(Tag(role, 0, inflected, can_be_head and bool(best["elided"][position])))
        log_prob += best_log_probs["role"][position] + best_log_probs["elided"][position]
        log_prob += best_log_probs["inflected"][position] * (role in NOUN_ROLES)

    entities = [0, *(p for p in range(1, len(tags)) if tags[p].is_head)]
    owner_logits = scores.owners[:, entities].astype(np.float64)  # (P, E)
    owner_logits[entities[1:], range(1, len(entities))] = -np.inf
    owner_log_probs = owner_logits - np.logaddexp.reduce(owner_logits, 1, keepdims=True)
    columns = owner_log_probs.argmax(1)  # (P,) indexes into `entities`
    columns[entities] = _find_spanning_tree(owner_log_probs[entities])
    for position, tag in enumerate(tags[1:], start=1):
        tags[position] = tag._replace(owner=entities[columns[position]])
        if tag.is_head or tag.role not in (Role.OTHER, Role.UNPARSED):
            log_prob += owner_log_probs[position, columns[position]]

    traits: dict[int, dict[str, Any]] = {}
    for entity in entities:
        names = TRAITS if entity else TARGET_TRAITS
        traits[entity] = {name: TRAITS[name][best[name][entity]] for name in names}
        log_prob += sum(best_log_probs[name][entity] for name in names)
    return Tagging(words, tags, traits), min(1.0, math.exp(log_prob))


def _find_spanning_tree(log_probs: NDArray[np.float64]) -> NDArray[np.intp]:
    """(E, E) scores of child by parent -> (E,) parent of each entity, rooted at entity 0.

    The tree grows from the root, most probable edge first, so it has no cycle.
    """
    parents = np.zeros(len(log_probs), np.intp)
    best_log_probs = log_probs[:, 0].copy()
    unattached = np.arange(1, len(log_probs))
    while len(unattached):
        child = unattached[best_log_probs[unattached].argmax()]
        unattached = unattached[unattached != child]
        improved = unattached[log_probs[unattached, child] > best_log_probs[unattached]]
        parents[improved], best_log_probs[improved] = child, log_probs[improved, child]
    return parents
