"""Realization of a parse tree as a random utterance: a noun phrase, a command or a question."""

import re
from dataclasses import replace
from random import Random

from refexp.language.en.lexicon import CONTENT_SECTIONS, get_section_entries, sample_entry
from refexp.language.en.links import realize_entity
from refexp.language.en.mention import Mention, Token, Tokens, make_tokens
from refexp.language.en.modifiers import get_function_form, tag_modifier
from refexp.language.tagging import Role
from refexp.language.tokenization import PAUSE
from refexp.structures.parse_tree import Entity

_REQUEST_PROB = 0.16
_PUNCTUATION = (PAUSE, "?", ".", ";")


def sample_phrase(entity: Entity, rng: Random) -> str:
    """Return a random wording of `entity`, with every content word represented in the tree."""
    text = " ".join(token.word for token in realize_utterance(Mention(entity, rng)))
    return re.sub(r" (?=,|'s\b)", "", text)


def realize_utterance(target: Mention) -> Tokens:
    entity = target.entity
    if entity.modifiers[:1] and entity == Entity("", entity.modifiers[:1]):
        modifier = entity.modifiers[0]
        if modifier.kind == "function":
            section = f"{get_function_form(modifier)} function request"
            words = target.fill_template(section, tag_modifier(modifier, target))
            return normalize_tokens(target.claim_tokens(words))
    words = realize_entity(target)
    if entity.conjunction == "list":
        return normalize_tokens(words)
    if words[0].word in get_section_entries("person pronoun") and target.sample_bernoulli(0.5):
        words = _convert_to_who_question(target, words)
    elif target.sample_bernoulli(_REQUEST_PROB):
        before, after = target.split_template("request")
        is_ambiguous = bool(before) and before[-1].word in get_section_entries(*CONTENT_SECTIONS)
        if words[0].word in ("the", "a") or not is_ambiguous:  # "Open laptop" is a noun phrase.
            words = before + words + after
    elif target.informal and target.sample_bernoulli(0.05):
        words = _convert_to_question(target, words)
    elif target.sample_bernoulli(0.025):
        words += target.fill_template("in picture")
    return normalize_tokens(words)


def add_unparsed_words(target: Mention) -> Tokens:
    """Realize `target` within a construction that no tree can represent: "every other cup"."""
    rng = target.rng
    other = Entity(sample_entry(rng.choice(("container", "support", "thing", "animal")), rng))
    if rng.random() < 0.2:
        other = replace(other, selector=rng.choice(("left", "right", "top", "middle", "largest")))
    other_words = [
        Token(token.word, Role.OTHER if token.word in ("a", "the", PAUSE, "'s") else Role.UNPARSED)
        for token in realize_entity(Mention(other, rng))
    ]
    words = realize_entity(target)
    if words[0].word == "the" and rng.random() < 0.45:
        is_plural = target.entity.count != 1
        section = "unsupported plural" if is_plural else "unsupported singular"
        return normalize_tokens(target.fill_template(section, words[1:]))
    return normalize_tokens(target.fill_template("unsupported", words, other_words))


def _split_predicate(tokens: Tokens) -> Tokens:
    """Convert the postmodifiers of a noun to a predicate: "on the left" to "is on the left"."""
    if tokens and tokens[0].word in ("that", "who", "which"):
        return tokens[1:]
    if tokens and tokens[0].word == "with" and tokens[0].role == Role.OTHER:
        return [tokens[0]._replace(word="has"), *tokens[1:]]
    if tokens and tokens[0].word not in ("is", "are", "of", "from", PAUSE):
        return make_tokens("is") + tokens
    return tokens


def _convert_to_who_question(target: Mention, words: Tokens) -> Tokens:
    if target.entity.count != 1 or len(words) == 1:
        return words
    return [words[0]._replace(word="who"), *_split_predicate(words[1:])]


def _convert_to_question(target: Mention, words: Tokens) -> Tokens:
    """Convert "the cup on the left" to "which cup is on the left", if `words` has that form."""
    ends = [i + 1 for i, t in enumerate(words) if t.role == Role.NOUN and t.mention is target]
    if words[0].word != "the" or target.entity.conjuncts:
        return words
    if not ends:
        is_proform = len(words) > 2 and words[1].word in ("one", "thing", "object")
        return make_tokens("what") + _split_predicate(words[2:]) if is_proform else words
    lead = target.sample_tokens("which", "which", "what")
    head, rest = words[1 : ends[-1]], words[ends[-1] :]
    noun = [token for token in head if token.role == Role.NOUN]
    # "which cup is largest"
    if (
        len(head) > len(noun)
        and all(token.mention is target for token in head)
        and head[-len(noun) :] == noun
        and target.sample_bernoulli(0.7)
    ):
        article = "the" if target.entity.selector else ""
        verb = "is" if target.entity.count == 1 else "are"
        return lead + noun + make_tokens(f"{verb} {article}") + head[: -len(noun)] + rest
    return lead + head + _split_predicate(rest)


def normalize_tokens(tokens: Tokens) -> Tokens:
    """Use "an" before a vowel, and drop the punctuation that the tokenizer would drop."""
    normalized: Tokens = []
    for token in tokens:
        if token.word in _PUNCTUATION:
            if normalized and normalized[-1].word not in _PUNCTUATION:
                normalized.append(token._replace(role=Role.OTHER))
            continue
        if normalized and normalized[-1][:2] == ("a", Role.OTHER) and token.word[0] in "aeiou":
            normalized[-1] = normalized[-1]._replace(word="an")
        normalized.append(token)
    return normalized[:-1] if normalized and normalized[-1].word in _PUNCTUATION else normalized
