"""The English implementation of `Language`."""

from random import Random

from refexp.language.base import Tagger
from refexp.language.decoding import decode_tagging
from refexp.language.en.constraints import apply_constraints
from refexp.language.en.coverage import find_unparsed_words
from refexp.language.en.realization import sample_phrase
from refexp.language.en.rendering import render_phrase
from refexp.language.en.spelling import correct_spelling
from refexp.language.tokenization import tokenize_phrase
from refexp.language.tree_builder import build_tree
from refexp.structures.parse_tree import Entity, Parse


class English:
    def parse_phrase(self, phrase: str, tagger: Tagger) -> Parse:
        typed_words = tokenize_phrase(phrase)
        words = correct_spelling(typed_words, tagger.is_in_vocabulary)
        scores = tagger.score_words(words)
        if words != typed_words:
            # Correction can turn a foreign phrase into English words, so it is then undone.
            typed_scores = tagger.score_words(typed_words)
            is_mostly_corrected = 2 * len(set(words) - set(typed_words)) > len(words) > 1
            if typed_scores.english_prob < 0.5 and (
                is_mostly_corrected or scores.english_prob < 0.5
            ):
                words, scores = typed_words, typed_scores
        tagging, confidence = decode_tagging(words, scores)
        apply_constraints(tagging)
        target, consumed = build_tree(tagging)
        return Parse(
            target,
            confidence,
            scores.english_prob if words else 0.0,
            scores.in_domain_prob,
            find_unparsed_words(tagging, target, consumed),
        )

    def generate_phrase(self, entity: Entity, rng: Random | None = None) -> str:
        return sample_phrase(entity, rng) if rng else render_phrase(entity)
