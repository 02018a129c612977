"""Realization of modifiers, before or after the noun."""

from refexp.language.en.lexicon import get_section_entries, is_in_section
from refexp.language.en.mention import Mention, Token, Tokens, make_tokens
from refexp.language.tagging import Role
from refexp.language.tokenization import PAUSE, POSSESSIVE, tokenize_phrase
from refexp.structures.parse_tree import Modifier

_START_ROLES = {
    "attribute": (Role.MODIFIER, Role.NEGATED),
    "text": (Role.TEXT, Role.NEGATED_TEXT),
    "function": (Role.FUNCTION, Role.FUNCTION),
}


class Clause(str):
    """The text of an attribute that can only follow the noun: "the dog WITH ITS EARS UP"."""


class Category(str):
    """The text of an attribute that is a noun: "the tool that is not a BRUSH"."""


def realize_modifiers(mention: Mention) -> tuple[Tokens, list[Tokens]]:
    """Return the tokens that precede the noun, and the phrases that follow it."""
    before: Tokens = []
    after: list[Tokens] = []
    modifiers = list(mention.entity.modifiers)
    negated = [m for m in modifiers if m.negated and is_adjective(m)]
    if len(negated) == 2 and mention.sample_bernoulli(0.8):
        after.append(mention.fill_template("neither", *(tag_modifier(m, mention) for m in negated)))
        modifiers = [modifier for modifier in modifiers if modifier not in negated]
    for modifier in sorted(modifiers, key=lambda modifier: modifier.kind == "text"):
        words = tag_modifier(modifier, mention)
        if modifier.kind == "text":
            is_prenominal, words = _realize_text(modifier, words, mention)
            before += words if is_prenominal else []
            after += [] if is_prenominal else [words]
        elif modifier.kind == "function":
            after.append(mention.fill_template(f"{get_function_form(modifier)} function", words))
        elif section := _choose_postnominal_section(modifier, mention):
            after.append(mention.fill_template(section, words))
        elif modifier.negated:
            before += mention.sample_tokens("non", "non", "not") + words
        else:
            before += make_tokens(PAUSE) if before and mention.sample_bernoulli(0.1) else []
            is_color = _is_color(modifier)
            before += mention.fill_template("colour before", words) if is_color else words
    return before, after


def is_adjective(modifier: Modifier) -> bool:
    return modifier.kind == "attribute" and not isinstance(modifier.text, Clause | Category)


def tag_modifier(modifier: Modifier, mention: Mention) -> Tokens:
    first, *rest = tokenize_phrase(modifier.text)
    return [
        Token(first.surface, _START_ROLES[modifier.kind][modifier.negated], mention),
        *(
            Token(
                w.surface, Role.OTHER if w.text in (PAUSE, POSSESSIVE) else Role.CONTINUED, mention
            )
            for w in rest
        ),
    ]


def get_function_form(modifier: Modifier) -> str:
    """Return the verb form that starts a function: "to cut", "for cutting", "cuts" or "cut"."""
    first = modifier.text.split()[0]
    is_finite = first.endswith("s") and not first.endswith("ss")
    return first if first in ("to", "for") else "finite" if is_finite else "base"


def _realize_text(modifier: Modifier, words: Tokens, mention: Mention) -> tuple[bool, Tokens]:
    """Return whether printed text precedes the noun, and its tokens."""
    text, noun = modifier.text, mention.entity.noun
    is_quoted = not text.isdigit() and mention.sample_bernoulli(0.2)
    if is_quoted:
        quote = mention.rng.choice('""\'') if "'" not in text else '"'
        words[0] = words[0]._replace(word=quote + words[0].word)
        words[-1] = words[-1]._replace(word=words[-1].word + quote)
    if modifier.negated:
        return False, mention.fill_template("not inscription", words)
    has_digit = any(character.isdigit() for character in text)
    if has_digit and mention.sample_bernoulli(0.8 if text.isdigit() else 0.35):
        if mention.entity.count == 1 and mention.sample_bernoulli(0.25):
            return True, mention.fill_template("number before", words)
        return False, mention.fill_template("numbered", words)
    # Before a noun, only typography or a familiar slogan distinguishes text from an adjective.
    is_marked = is_quoted or ((text != text.lower() or has_digit) and not text.isdigit())
    is_marked |= " " in text and text in get_section_entries("slogan")
    is_compound = f"{text} {noun}".lower() in get_section_entries("compound", "interface")
    if noun and is_marked and not is_compound and mention.sample_bernoulli(0.4):
        return True, words
    return False, mention.fill_template("inscription", words)


def _is_color(modifier: Modifier) -> bool:
    return is_in_section(modifier.text, "basic colour", "colour")


def _choose_postnominal_section(modifier: Modifier, mention: Mention) -> str | None:
    """Return the section of templates that follow the noun, or None to precede it."""
    text, sample_bernoulli = modifier.text, mention.sample_bernoulli
    if isinstance(text, Category):
        return "not kind" if modifier.negated else "kind"
    is_clause = isinstance(text, Clause) or text in get_section_entries("long action")
    is_worn = mention.is_person and _is_color(modifier) and not text.startswith("blond")
    is_material = text in get_section_entries("material")
    if is_clause:
        return "denied" if modifier.negated else "action after"
    if modifier.negated:
        if is_worn:
            return "not dressed"
        if is_material and sample_bernoulli(0.5):
            return "not material"
        return "denied" if " " in text or sample_bernoulli(0.88) else None
    if text in get_section_entries("action") and sample_bernoulli(0.6):
        return "action after"
    if is_worn:
        return "dressed" if sample_bernoulli(0.85) else None
    if sample_bernoulli(0.86) or text in get_section_entries("size"):
        return None
    if mention.informal and sample_bernoulli(0.25):
        return "action after"
    if is_material:
        return "material after"
    return "colour after" if _is_color(modifier) else "adjective after"
