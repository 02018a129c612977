"""Realization of determiners and counts."""

from refexp.language.en.inflection import is_plural_only
from refexp.language.en.lexicon import get_section_entries
from refexp.language.en.mention import Mention, Tokens, make_tokens
from refexp.language.en.selectors import has_ordinal
from refexp.language.tagging import Role
from refexp.structures.parse_tree import ALL


def realize_determiner(mention: Mention, *, definite: bool) -> tuple[Tokens, bool]:
    """Return the first tokens of a noun phrase, and whether its noun is then plural."""
    entity, sample_bernoulli = mention.entity, mention.sample_bernoulli
    is_possession = mention.link == "with"
    if has_ordinal(mention) and entity.count > 1:  # "the first and third cup"
        return make_tokens("the"), sample_bernoulli(0.65)
    number = mention.sample_cardinal(entity.count, Role.COUNT)
    if entity.is_other:
        section = {1: "the other", ALL: "the other plural"}.get(entity.count, "the other several")
        return mention.fill_template(section, NUMBER=number), entity.count != 1
    if entity.count == ALL:
        if is_plural_only(entity.noun):
            return make_tokens("all the"), True
        if is_possession:
            return mention.sample_tokens("", "", "", "the", "some"), True
        if not mention.parent and sample_bernoulli(0.25 if entity.exclusions else 0.13):
            return mention.sample_tokens("every", "every", "every", "each", "every single"), False
        if (mention.parent or definite) and sample_bernoulli(0.6):
            return make_tokens("the"), True
        return mention.fill_template("the plural"), True
    if entity.count == 2 and not entity.selector and sample_bernoulli(0.5):
        return mention.fill_template("both"), True
    if entity.count > 1:
        if definite and sample_bernoulli(0.85):
            return make_tokens("the") + number, True
        return mention.fill_template("the several", NUMBER=number), True
    if is_plural_only(entity.noun):
        return mention.fill_template("the pair"), False
    if definite:
        articles = ("the",) if sample_bernoulli(0.95) else ("his", "her", "its", "a")
        return mention.sample_tokens(*articles), False
    is_mass_noun = entity.noun in get_section_entries("stuff", "scene", "body part")
    if is_mass_noun and sample_bernoulli(0.5 if is_possession else 0.15):
        return [], False
    if mention.informal and entity.noun and sample_bernoulli(0.015):
        return mention.sample_tokens("one of the", "any of the", "either of the"), True
    if is_possession and sample_bernoulli(0.55):
        return make_tokens("a"), False
    return mention.fill_template("the"), False
