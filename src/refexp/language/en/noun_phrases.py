"""Realization of an entity and its descendants as a noun phrase."""

from dataclasses import dataclass, field, replace

from refexp.language.en.determiners import realize_determiner
from refexp.language.en.inflection import find_head_index, is_plural_only, pluralize_word
from refexp.language.en.lexicon import get_section_entries, is_in_section
from refexp.language.en.mention import Mention, Token, Tokens, make_tokens
from refexp.language.en.modifiers import realize_modifiers
from refexp.language.en.selectors import has_ordinal, realize_lines, realize_selection
from refexp.language.tagging import EXCLUSION, Role
from refexp.language.tokenization import PAUSE
from refexp.structures.parse_tree import ALL, CONJUNCTIONS, Entity

_CONNECTIVES = ("and", "but", ",", "of", "from")  # a phrase that starts with one needs no other


@dataclass
class NounPhrase:
    """The parts of a noun phrase, in their usual order. The noun is realized by `assemble`."""

    mention: Mention
    determiner: Tokens
    is_plural: bool
    selector: Tokens
    adjectives: Tokens
    positions: list[Tokens]
    descriptions: list[Tokens]
    links: list[Tokens] = field(default_factory=list)  # relations and comparisons

    @classmethod
    def create(cls, mention: Mention) -> NounPhrase:
        """Realize everything of the entity except its noun and its descendants."""
        adjectives, descriptions = realize_modifiers(mention)
        selector, positions = realize_selection(mention)
        determiner, is_plural = realize_determiner(mention, definite=bool(selector))
        positions = positions[::-1] if mention.sample_bernoulli(0.3) else positions
        return cls(mention, determiner, is_plural, selector, adjectives, positions, descriptions)

    def assemble(self, *, keep_noun: bool = False) -> Tokens:
        """Return the tokens. With `keep_noun`, no proform replaces the noun."""
        mention, entity = self.mention, self.mention.entity
        sample_bernoulli = mention.sample_bernoulli
        if not keep_noun and (lines := _realize_whole_lines(mention)):
            return mention.claim_tokens(lines)
        determiner, selector, positions = self.determiner, self.selector, self.positions
        if selector and sample_bernoulli(0.9 if selector[-1].word in ("first", "last") else 0.4):
            count = [token for token in determiner if token.role == Role.COUNT]
            if count and determiner[-1].role == Role.COUNT and count[0].mention is mention:
                selector, determiner = selector + count, determiner[: -len(count)]  # "the left two"

        is_target = mention.informal and not mention.parent
        is_described = bool(selector or self.adjectives or positions or self.descriptions)
        is_partitive = bool(selector and entity.noun) and entity.count == 1
        is_partitive &= sample_bernoulli(0.7 if entity.set_size else 0.03)
        set_size = (
            mention.sample_cardinal(entity.set_size, Role.SET_SIZE) if entity.set_size else []
        )
        is_fronted = is_target and bool(entity.noun) and entity.count == 1 and not is_partitive
        is_fronted &= determiner == make_tokens("the") and is_described and not keep_noun
        if is_partitive:  # "the larger of the two cups"
            selector = selector + mention.fill_template("partitive") + set_size
            noun = realize_noun(mention, is_plural=True)
        elif is_fronted and sample_bernoulli(0.5 if set_size else 0.02):  # "of the cups, the one"
            group = set_size + realize_noun(mention, is_plural=True)
            determiner, noun = (
                mention.fill_template("among", group) + determiner,
                make_tokens("one"),
            )
        else:
            if set_size:
                positions = [*positions, mention.sample_tokens("of the", "out of the") + set_size]
            can_omit = not keep_noun and (is_described or bool(self.links) or entity.is_other)
            noun = self._realize_head(can_omit=can_omit)

        is_reordered = mention.informal and not is_partitive and sample_bernoulli(0.06)
        before = self.adjectives + selector if is_reordered else selector + self.adjectives
        if mention.parent and not noun:  # "except the LAST"
            index = next(i for i, token in enumerate(before) if token.mention in (None, mention))
            before[index] = before[index]._replace(mention=mention, elided=True)
        elif not noun and not (selector and sample_bernoulli(0.6)):
            determiner = [t for t in determiner if t.role != Role.OTHER or t.word != "the"]
        elif not entity.noun and noun and noun[0].word in ("everything", "something", "anything"):
            determiner, before, noun = [], [], noun + before
        elif noun and noun[0].word in get_section_entries("person pronoun"):
            determiner = []
        front_prob = 0.15 if entity.row or entity.column else 0.04
        if (
            is_target
            and positions
            and noun
            and sample_bernoulli(front_prob)
            and positions[-1][0].word in ("on", "in", "at")
        ):
            *positions, fronted = positions
            if sample_bernoulli(0.4):  # "top row, third cup"
                fronted = [t for t in fronted[1:] if t.word != "the"]
            determiner = fronted + mention.sample_tokens("", PAUSE, PAUSE) + determiner
        after = _order_postmodifiers(mention, positions, self.descriptions, self.links)
        return mention.claim_tokens(determiner + before + noun + after)

    def _realize_head(self, *, can_omit: bool) -> Tokens:
        """Return the noun, a proform, or no tokens if the noun is elided."""
        mention, entity = self.mention, self.mention.entity
        sample_bernoulli, parent = mention.sample_bernoulli, mention.parent
        has_plain_determiner = all(token.role == Role.OTHER for token in self.determiner)
        is_bare = has_plain_determiner and not (self.selector or entity.is_other)
        is_bare &= entity.count in (1, ALL)
        if not entity.noun:
            is_located = self.selector or self.adjectives or self.positions
            if (
                not parent
                and mention.informal
                and is_located
                and sample_bernoulli(0.4)
                and entity.count != ALL
            ):
                return []
            if is_bare and sample_bernoulli(0.5 if parent or entity.count == ALL else 0.1):
                words = ("everything",) if entity.count == ALL else ("something", "anything")
                word = mention.rng.choice(words)
            else:
                word = mention.rng.choice(("thing", "object", "item", *["one"] * 3 * (not parent)))
                word = pluralize_word(word) if self.is_plural else word
            return [Token(word, Role.ANYTHING, mention) if parent else Token(word)]
        if entity.noun == "person" and is_bare and not self.adjectives and sample_bernoulli(0.5):
            pronouns = ("someone", "somebody", *(("him", "her") * 2 if parent else ("whoever",)))
            word = mention.rng.choice(
                ("everyone", "everybody") if entity.count == ALL else pronouns
            )
            return [Token(word, Role.LANDMARK if parent else Role.NOUN, mention)]
        is_operand = mention.link in (*CONJUNCTIONS, EXCLUSION)
        antecedent = parent and (parent.entity if is_operand else mention.target).noun
        if can_omit and entity.noun == antecedent and sample_bernoulli(0.75 if is_operand else 0.6):
            has_head = any(token.is_head for token in self.determiner + self.adjectives)
            if self.selector and not (self.adjectives or has_head) and sample_bernoulli(0.5):
                return []
            last = self.determiner[-1:] if not (self.selector or self.adjectives) else []
            if (
                last
                and not has_head
                and sample_bernoulli(0.5)
                and (last[0].role == Role.COUNT or last[0].word in ("other", "another"))
            ):
                self.determiner.pop()  # "the other TWO", "ANOTHER"
                return [last[0]._replace(mention=mention, elided=True)]
            return [Token("ones" if self.is_plural else "one", Role.SAME, mention)]
        return realize_noun(mention, is_plural=self.is_plural)


def realize_noun(mention: Mention, *, is_plural: bool) -> Tokens:
    words = mention.entity.noun.split()
    tokens = [Token(word, Role.NOUN, mention) for word in words]
    head = find_head_index(words)
    is_inflected = is_plural and not is_plural_only(mention.entity.noun)
    word = pluralize_word(words[head]) if is_inflected else words[head]
    role = Role.LANDMARK if mention.parent else Role.NOUN
    tokens[head] = Token(word, role, mention, word != words[head])
    return tokens


def _realize_whole_lines(mention: Mention) -> Tokens:
    """Realize every object of some rows or columns as the lines alone: "except the top row"."""
    entity, parent = mention.entity, mention.parent
    lines = entity.row or entity.column
    is_operand = parent and mention.link in (*CONJUNCTIONS, EXCLUSION)
    noun = parent.entity.noun if parent and is_operand else None if parent else ""
    remainder = replace(entity, row=None, column=None, exclusions=(), conjuncts=())
    is_whole = replace(remainder, conjunction="and") == Entity(entity.noun, count=ALL)
    if not lines or lines.negated or (entity.row and entity.column):
        return []
    if entity.noun != noun or not is_whole or mention.sample_bernoulli(0.4):
        return []
    style = mention.rng.choice(("ordinal", "ordinal", "cardinal"))
    tokens = realize_lines(mention, "row" if entity.row else "column", lines, style)
    if tokens[0].word == "the" and mention.sample_bernoulli(0.3):
        tokens[1:1] = mention.fill_template("whole")
    if parent:
        words = get_section_entries("row word", "column word")
        index = next(i for i, token in enumerate(tokens) if token.word.removesuffix("s") in words)
        tokens[index] = tokens[index]._replace(mention=mention, elided=True)
    return tokens


def _order_postmodifiers(
    mention: Mention, positions: list[Tokens], descriptions: list[Tokens], links: list[Tokens]
) -> Tokens:
    """Join the phrases that follow the noun, so that few appear to modify a landmark."""

    def can_attract_attachment(phrase: Tokens) -> bool:
        """Return whether the next phrase could be read as a part of `phrase`."""
        nouns = [token.mention.entity.noun for token in phrase if token.mention and token.is_head]
        if nouns:  # Clothing and body parts rarely have a position of their own.
            is_worn = all(is_in_section(noun, "clothing", "body part") for noun in nouns)
            return not (mention.is_being and is_worn)
        return any(token.role == Role.FUNCTION for token in phrase)

    phrases = descriptions + positions + links
    if mention.sample_bernoulli(0.5):
        mention.rng.shuffle(phrases)
    is_ranked = has_ordinal(mention)  # "from the left" attaches to its ordinal at any distance
    if mention.sample_bernoulli(0.5 if is_ranked else 0.85):
        phrases.sort(key=can_attract_attachment)
    words: Tokens = []
    for previous, phrase in zip([[], *phrases], phrases, strict=False):
        if previous and phrase[0].word not in _CONNECTIVES:
            is_ambiguous = can_attract_attachment(previous)
            is_ambiguous &= not (is_ranked and phrase in positions)
            if mention.sample_bernoulli(0.9 if is_ambiguous else 0.2):
                words += mention.fill_template("also")
        words += phrase
    return words
