"""Realization of one relation, given the tokens of its landmarks."""

from refexp.language.en.dictionary import load_open_classes
from refexp.language.en.lexicon import (
    VERB_SECTIONS,
    get_section_entries,
    is_in_section,
    load_sections,
)
from refexp.language.en.mention import Mention, Tokens, make_tokens
from refexp.language.en.selectors import OPPOSITE
from refexp.language.tagging import Role
from refexp.structures.parse_tree import Relation

_ARTICLES = ("a", "the", "any", "some")
_UNKNOWN_VERB_PROB = 0.15


def realize_relation(mention: Mention, relation: Relation, landmark: Tokens) -> Tokens:
    """Return a phrase that follows the noun: "that is not on the table"."""
    verbs = get_section_entries(*VERB_SECTIONS)
    return [
        token._replace(role=Role.VERB) if token.mention is None and token.word in verbs else token
        for token in _realize_words(mention, relation, landmark)
    ]


def replace_verbs(mention: Mention, tokens: Tokens) -> Tokens:
    """Replace some verbs of relations with verbs that the grammar lacks."""
    for index, token in enumerate(tokens):
        if token.role == Role.VERB and mention.sample_bernoulli(_UNKNOWN_VERB_PROB):
            name = "gerund" if token.word.endswith("ing") else "participle"
            tokens[index] = token._replace(word=mention.rng.choice(load_open_classes()[name]))
    return tokens


def _realize_words(mention: Mention, relation: Relation, landmark: Tokens) -> Tokens:
    preposition, sample_bernoulli = relation.preposition, mention.sample_bernoulli
    section = _choose_section(mention, relation)
    side = "left" if "left" in preposition else "right"
    values = {"SIDE": side, "OPPOSITE": OPPOSITE[side]}
    # In reading order, "after" is the adjacent object, but all later objects for a plural.
    if (
        preposition.endswith(("left_of", "right_of"))
        and sample_bernoulli(0.06)
        and preposition.startswith("just") == (mention.entity.count == 1)
        and not relation.negated
    ):
        return mention.fill_template(f"sequence {side}", landmark)
    if relation.negated and preposition == "with" and sample_bernoulli(0.55):
        denial = "with worn denial" if section == "with worn" else "with denial"
        words = mention.fill_template(denial, landmark)
        after_no = [index + 1 for index, token in enumerate(words) if token.word == "no"]
        return [t for i, t in enumerate(words) if i not in after_no or t.word not in _ARTICLES]
    clause = f"{section if f'{section} clause' in load_sections() else preposition} clause"
    clause_prob = 0.02 if section == "of" else 0.14
    if not relation.negated and clause in load_sections() and sample_bernoulli(clause_prob):
        return mention.fill_template(clause, landmark, **values)

    words = mention.fill_template(section, landmark, **values)
    while words[0].word == "from" and (relation.negated or not mention.informal):
        words = mention.fill_template(section, landmark, **values)
    has_verb = words[0].word.endswith(("ing", "ed")) or words[0].word == "from"
    if preposition not in ("of", "with") and not has_verb and sample_bernoulli(0.27):
        if not relation.negated and sample_bernoulli(0.1):
            return mention.fill_template("stands") + words
        words = mention.fill_template("posed") + words
    if relation.negated:
        return mention.fill_template("is not") + words
    if words[0].word not in ("of", "with", "that", "which") and sample_bernoulli(0.13):
        return mention.fill_template("is") + words
    return make_tokens(",") + words if sample_bernoulli(0.02) else words


def _choose_section(mention: Mention, relation: Relation) -> str:
    """Return the section that suits both nouns: people wear hats, but bowls contain apples."""
    noun, other = mention.entity.noun, relation.landmarks[0].noun
    other_is_being = is_in_section(other, "person", "common person", "animal")
    match relation.preposition:
        case "with" if mention.is_being and is_in_section(other, "clothing"):
            return "with worn"
        case "with" if mention.is_being and is_in_section(other, "body part"):
            return "with part"
        case "with" if (
            other_is_being
            and is_in_section(noun, "vehicle", "animal")
            and mention.sample_bernoulli(0.7)
        ):
            return "with rider"
        case "with" if mention.is_being or is_in_section(noun, "body part"):
            return "with held"
        case "with" if is_in_section(noun, "depiction"):
            return "with picture"
        case "with" if is_in_section(other, "wrapping"):
            return "with frame"
        case "of" if is_in_section(other, "grip") and not is_in_section(noun, "body part"):
            return "of grip"
        case "of" if other_is_being and is_in_section(noun, "clothing"):
            return "of worn"
        case "of" if other_is_being and not is_in_section(noun, "body part", "region"):
            return "of by being"
        case "on" if mention.is_being:
            return "on by being"
    return relation.preposition
