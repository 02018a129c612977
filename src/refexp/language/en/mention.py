"""The state of one entity during realization, and tokens that carry their labels."""

import re
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

from refexp.language.en.lexicon import is_in_section, sample_entry
from refexp.language.en.numbers import abbreviate_ordinal, spell_cardinal, spell_ordinal
from refexp.language.tagging import HEAD_ROLES, Role, Tag, Tagging
from refexp.language.tokenization import tokenize_phrase
from refexp.structures.parse_tree import ALL, Entity

_PLACEHOLDER = re.compile(r"~|[A-Z]+")
_UNPARSED_MARK = "!"  # precedes each word of a template that no tree can represent


class Token(NamedTuple):
    word: str
    role: Role = Role.OTHER
    mention: Mention | None = None
    inflected: bool = False
    elided: bool = False

    @property
    def is_head(self) -> bool:
        return self.elided or self.role in HEAD_ROLES


Tokens = list[Token]


@dataclass(eq=False)
class Mention:
    entity: Entity
    rng: Random
    informal: bool = False  # allows telegraphic wordings, some of which are ambiguous
    parent: Mention | None = None
    link: str | None = None  # to `parent`; one of the values of the "link" trait
    link_negated: bool = False
    is_elided: bool = False  # the target shares the noun of a later entity

    @property
    def target(self) -> Entity:
        return self.parent.target if self.parent else self.entity

    @property
    def is_person(self) -> bool:
        return is_in_section(self.entity.noun, "person", "common person")

    @property
    def is_being(self) -> bool:
        return self.is_person or is_in_section(self.entity.noun, "animal")

    def create_child(self, entity: Entity, link: str, *, negated: bool = False) -> Mention:
        return Mention(entity, self.rng, self.informal, self, link, negated)

    def sample_bernoulli(self, probability: float) -> bool:
        return self.rng.random() < probability

    def sample_tokens(self, *choices: str) -> Tokens:
        return make_tokens(self.rng.choice(choices))

    def sample_ordinal(self, value: int, role: Role, *, digit_prob: float = 0.25) -> Tokens:
        is_digits = self.sample_bernoulli(digit_prob)
        return self._tag_number((abbreviate_ordinal if is_digits else spell_ordinal)(value), role)

    def sample_cardinal(self, value: int, role: Role, *, digit_prob: float = 0.3) -> Tokens:
        is_digits = self.sample_bernoulli(digit_prob)
        if value == 12 and role == Role.COUNT and self.sample_bernoulli(0.3):
            return self._tag_number("dozen", role)
        return self._tag_number(str(value) if is_digits else spell_cardinal(value), role)

    def _tag_number(self, text: str, role: Role) -> Tokens:
        if "hundred" in text:
            text = text.replace("hundred ", self.rng.choice(("hundred ", "hundred and ")))
            text = text.removeprefix("one ") if self.sample_bernoulli(0.4) else text
        return [Token(word, role, self) for word in text.split()]

    def claim_tokens(self, tokens: Tokens) -> Tokens:
        """Return `tokens`, with those that have no mention assigned to this one."""
        return [token if token.mention else token._replace(mention=self) for token in tokens]

    def fill_template(self, section: str, *slots: Tokens, **values: str | Tokens) -> Tokens:
        """Sample a template as `split_template` does, and replace each {} with one of `slots`."""
        tokens, *parts = self.split_template(section, **values)
        for slot, part in zip(slots, parts, strict=False):
            tokens += slot + part
        return tokens

    def split_template(self, section: str, **values: str | Tokens) -> list[Tokens]:
        """Sample a template from `section`, and return its tokens split at each {}.

        An upper-case placeholder takes its entry in `values`, or else agrees with the entity.
        """

        def resolve(match: re.Match[str]) -> str:
            value = values[match[0]] if match[0] in values else self._resolve_agreement(match[0])
            return value if isinstance(value, str) else match[0]

        parts: list[Tokens] = []
        for text in _PLACEHOLDER.sub(resolve, sample_entry(section, self.rng)).split("{}"):
            parts.append([])
            for token in make_tokens(text):
                value = values.get(token.word)
                parts[-1] += value if isinstance(value, list) else [token]
        return parts

    def _resolve_agreement(self, placeholder: str) -> str:
        if placeholder == "WHO":
            return self.rng.choice(
                ("who", "who", "that") if self.is_person else ("that", "that", "which")
            )
        if self.entity.count != 1:
            forms = {"BE": "are", "HAS": "have", "DO": "do", "IT": "them", "ITS": "their", "~": ""}
        else:
            forms = {"BE": "is", "HAS": "has", "DO": "does", "IT": "it", "ITS": "its", "~": "s"}
            if self.is_person:
                forms["IT"], forms["ITS"] = self.rng.choice(
                    (("him", "his"), ("her", "her"), ("them", "their"))
                )
        return forms[placeholder]


def make_tokens(text: str) -> Tokens:
    return [
        Token(word[1:], Role.UNPARSED) if word.startswith(_UNPARSED_MARK) else Token(word)
        for word in re.sub(r"(?<=\w)'s\b", " 's", text).split()
    ]


def tag_tokens(tokens: Tokens, target: Mention) -> Tagging:
    """Convert `tokens` to a tagging, with the words as the tokenizer gives them at inference."""
    positions: dict[Mention | None, int] = {target: 0}
    positions |= {token.mention: p for p, token in enumerate(tokens, start=1) if token.is_head}
    tags = [Tag(elided=target.is_elided)]
    for position, token in enumerate(tokens, start=1):
        owner = token.mention.parent if token.mention and token.is_head else token.mention
        tags.append(Tag(token.role, positions.get(owner, position), token.inflected, token.elided))
    words = tokenize_phrase(" ".join(token.word for token in tokens))
    assert len(words) == len(tokens), [token.word for token in tokens]
    traits = {
        position: _get_traits(mention, {token.role for token in tokens if token.mention is mention})
        for mention, position in positions.items()
        if mention
    }
    return Tagging(words, tags, traits)


def _get_traits(mention: Mention, roles: set[Role]) -> dict[str, Any]:
    entity = mention.entity
    is_count_computed = entity.count > 1 and not roles.isdisjoint((Role.COUNT, Role.RANK))
    traits: dict[str, Any] = {
        "selector": entity.selector,
        "rank": 1 if Role.RANK in roles else entity.rank,
        "count": ALL if is_count_computed else entity.count,
        "zone": entity.zone,
        "selector_negated": entity.selector_negated,
        "is_other": entity.is_other,
    }
    for axis, lines in (("row", entity.row), ("column", entity.column)):
        traits |= {axis: lines and lines.origin, f"{axis}_negated": bool(lines and lines.negated)}
    if mention.link:
        traits |= {"link": mention.link, "link_negated": mention.link_negated}
    return traits
