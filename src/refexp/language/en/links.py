"""Realization of an entity with its relations, comparisons, exclusions and conjuncts."""

from dataclasses import replace

from refexp.language.en.inflection import is_plural_only
from refexp.language.en.lexicon import is_in_section
from refexp.language.en.mention import Mention, Token, Tokens, make_tokens
from refexp.language.en.modifiers import is_adjective, tag_modifier
from refexp.language.en.noun_phrases import NounPhrase, realize_noun
from refexp.language.en.relations import realize_relation
from refexp.language.en.selectors import has_ordinal, realize_ranks, realize_selection
from refexp.language.tagging import EXCLUSION, HEAD_ROLES, NOUN_ROLES, Role
from refexp.language.tokenization import PAUSE
from refexp.structures.parse_tree import ALL, Comparison, Entity, Relation, Selector

# The selector that counts outward from a landmark: "the second cup to the left of the plate".
OUTWARD_SELECTORS: dict[str, Selector] = {
    "left_of": "right",
    "right_of": "left",
    "above": "bottom",
    "below": "top",
}


def realize_entity(mention: Mention) -> Tokens:
    """Return a noun phrase for the entity of `mention`, with all its descendants."""
    entity = mention.entity
    if not entity.conjuncts:
        return _realize_operand(mention)
    operands = [mention, *(mention.create_child(c, entity.conjunction) for c in entity.conjuncts)]
    if entity.conjunction == "list":
        separator = mention.rng.choice((".", ".", ".", PAUSE, ";"))
        tokens = _realize_list_item(mention)
        for operand in operands[1:]:
            tokens += operand.claim_tokens(make_tokens(separator) + _realize_list_item(operand))
        return tokens
    phrases = _realize_shared_noun(operands) or [_realize_operand(m) for m in operands]
    is_unambiguous = not mention.parent and len(operands) == 2 and phrases[0][0].word == "the"
    lead = {"and": "both", "or": "either"}[entity.conjunction]
    tokens = make_tokens(lead if is_unambiguous and mention.sample_bernoulli(0.12) else "")
    tokens += phrases[0]
    for operand, phrase in zip(operands[1:], phrases[1:], strict=True):
        has_word = operand is operands[-1] or mention.sample_bernoulli(0.2)
        connective = mention.fill_template(entity.conjunction) if has_word else make_tokens(PAUSE)
        tokens += operand.claim_tokens(connective + phrase)
    return tokens


def _realize_list_item(mention: Mention) -> Tokens:
    adjectives = [t for m in mention.entity.modifiers for t in tag_modifier(m, mention)]
    article = make_tokens("a" if mention.sample_bernoulli(0.15) else "")
    is_plural = not article and mention.sample_bernoulli(0.12)
    return article + adjectives + realize_noun(mention, is_plural=is_plural)


def _realize_shared_noun(operands: list[Mention]) -> list[Tokens]:
    """Return one phrase per operand, of which only the last has the noun; or [] if impossible."""
    *earlier, last = operands
    shared = replace(last.entity, selector=None, rank=1, modifiers=())
    if not (shared.noun and last.sample_bernoulli(0.7)) or shared.exclusions or shared.comparisons:
        return []
    repeats_article = last.sample_bernoulli(0.4)
    phrases: list[Tokens] = []
    for mention in earlier:
        entity = replace(mention.entity, conjuncts=(), conjunction="and")
        if replace(entity, selector=None, rank=1, modifiers=()) != shared or entity.count > 1:
            return []
        modifiers = entity.modifiers
        if entity.selector and modifiers == last.entity.modifiers:
            if entity.selector == last.entity.selector:  # "the first or third cup from the right"
                words = realize_ranks(mention) if last.link == "or" else []
            else:
                bare = replace(entity, row=None, column=None)
                mention.entity, entity = bare, mention.entity
                words, positions = realize_selection(mention)
                mention.entity, words = entity, [] if positions else words
        elif len(modifiers) == 1 and not (entity.selector or last.entity.selector):
            # "The red and blue cup" is one cup of two colors.
            repeats_article |= last.link == "and" and entity.count == 1
            is_plain = is_adjective(modifiers[0]) and not modifiers[0].negated
            words = tag_modifier(modifiers[0], mention) if is_plain else []
        else:
            words = []
        if not words:
            return []
        phrases.append(words)
    phrase = NounPhrase.create(last)
    if not (phrase.selector if last.entity.selector else phrase.adjectives):
        return []
    phrase.determiner = make_tokens("the" if repeats_article else "")
    phrase.is_plural = shared.count == ALL or (last.link == "and" and last.sample_bernoulli(0.5))
    _add_relations(phrase, can_restructure=False)
    for index, (mention, words) in enumerate(zip(earlier, phrases, strict=True)):
        mention.is_elided = True
        words[0] = words[0]._replace(mention=mention, elided=mention.parent is not None)
        article = make_tokens("the" if index == 0 or repeats_article else "")
        phrases[index] = mention.claim_tokens(article + words)
    return [*phrases, phrase.assemble(keep_noun=True)]


def _realize_operand(mention: Mention, *, keep_noun: bool = False) -> Tokens:
    """Realize the entity without its conjuncts."""
    entity = mention.entity
    exclusions = [mention.create_child(child, EXCLUSION) for child in entity.exclusions]
    is_unrestricted = replace(entity, exclusions=()) == Entity(entity.noun, count=ALL)
    if exclusions and is_unrestricted and not mention.parent and mention.sample_bernoulli(0.4):
        first = exclusions[0].entity
        shares_noun = first.noun == entity.noun and bool(first.selector or first.modifiers)
        if not entity.noun or (shares_noun and len(exclusions) == 1):  # "all but the left cup"
            is_noun_only = not (first.noun and (first.selector or first.modifiers))
            if entity.noun or is_noun_only:
                mention.is_elided = bool(entity.noun)
                excluded = _realize_exclusions(mention, exclusions, keep_noun=bool(entity.noun))
                return mention.fill_template("all but") + excluded
    phrase = NounPhrase.create(mention)
    _add_relations(phrase, can_restructure=True)
    phrase.links += [_realize_comparison(mention, comparison) for comparison in entity.comparisons]
    tokens = phrase.assemble(keep_noun=keep_noun)
    return tokens + _realize_exclusions(mention, exclusions) if exclusions else tokens


def _realize_exclusions(
    mention: Mention, exclusions: list[Mention], *, keep_noun: bool = False
) -> Tokens:
    is_neither = len(exclusions) == 2 and mention.sample_bernoulli(0.2)
    tokens: Tokens = []
    for child in exclusions:
        if tokens:
            connectives = ("nor",) if is_neither else ("and", "and", "and", "or")
            lead = mention.sample_tokens(*(connectives if child is exclusions[-1] else (PAUSE,)))
        else:
            is_bare = mention.is_elided or not mention.entity.noun
            section = "except neither" if is_neither and not is_bare else "except"
            is_neither &= not is_bare
            lead = mention.fill_template(section)
        words = _realize_operand(child, keep_noun=keep_noun)
        if tokens and words[0].word == "the" and mention.sample_bernoulli(0.3):
            words = words[1:]
        tokens += child.claim_tokens(lead + words)
    return tokens


def _realize_comparison(mention: Mention, comparison: Comparison) -> Tokens:
    landmarks = [
        realize_entity(mention.create_child(e, comparison.comparator, negated=comparison.negated))
        for e in comparison.landmarks
    ]
    lead: Tokens = []
    if comparison.negated or mention.sample_bernoulli(0.5):
        lead = mention.fill_template("is not" if comparison.negated else "is")
    words = mention.fill_template(comparison.comparator, *landmarks)
    return _assign_to_landmark(mention, lead + words)


def _add_relations(phrase: NounPhrase, *, can_restructure: bool) -> None:
    """Add the entity's relations to `phrase`. With `can_restructure`, they may precede the noun."""
    mention, relations = phrase.mention, list(phrase.mention.entity.relations)
    if can_restructure and (words := _realize_surface_position(mention)):
        phrase.selector, phrase.positions = [], []
        phrase.links.append(words)
        relations.pop(0)
    while relations:
        relation = relations.pop(0)
        landmark = _realize_landmarks(mention, relation)
        listed: list[Tokens] = []  # "with a hat and a scarf"
        while relations and _can_share_preposition(relation, relations[0]):
            if mention.sample_bernoulli(0.25):
                break
            listed.append(_realize_landmarks(mention, relations.pop(0)))
        is_denial = relation.negated and relation.preposition == "with"
        if is_denial and len(listed) == 1 and mention.sample_bernoulli(0.25):
            words = mention.fill_template("with neither", landmark, listed[0])
        else:
            for item in listed:
                is_last = item is listed[-1]
                connective = "or" if relation.negated else "and" if is_last else PAUSE
                landmark += make_tokens(connective) + item
            words = _realize_link(phrase, relation, landmark, can_restructure and not listed)
        if words:
            phrase.links.append(_assign_to_landmark(mention, words))


def _realize_link(
    phrase: NounPhrase, relation: Relation, landmark: Tokens, can_restructure: bool
) -> Tokens:
    """Return the words that follow the noun, and add any that precede it to `phrase`."""
    mention, entity = phrase.mention, phrase.mention.entity
    sample_bernoulli = mention.sample_bernoulli
    preposition, other = relation.preposition, relation.landmarks[0]
    if preposition in ("nearest", "farthest") and not entity.selector and not phrase.selector:
        phrase.selector = realize_ranks(mention) if has_ordinal(mention) else []
        if not relation.negated and (phrase.selector or sample_bernoulli(0.25)):
            degree, link = mention.split_template(f"{preposition} split")
            phrase.selector += degree
            return link + landmark
    if not can_restructure or relation.negated:
        return realize_relation(mention, relation, landmark)
    is_outward = entity.selector and OUTWARD_SELECTORS.get(preposition) == entity.selector
    has_frame = entity.zone or entity.row or entity.column or entity.selector_negated
    if is_outward and entity.count == 1 and not has_frame and sample_bernoulli(0.75):
        is_offset = entity.rank > 1 and sample_bernoulli(0.25)  # "two places to the left of"
        phrase.selector, phrase.positions = [] if is_offset else realize_ranks(mention), []
        offset = realize_ranks(mention, ordinal=False)
        lead = mention.fill_template("offset", RANK=offset) if is_offset else []
        side = preposition.removesuffix("_of")
        section = "outward" if side != preposition else f"outward {preposition}"
        return lead + mention.fill_template(section, landmark, SIDE=side)
    ends_in_head = landmark[-1].role in HEAD_ROLES
    if (
        preposition == "of"
        and _can_use_possessive(relation, entity, phrase.determiner)
        and sample_bernoulli(0.6 if ends_in_head else 0.03)
    ):
        phrase.determiner = _realize_possessive(mention, landmark)
        return []
    is_worn = preposition == "with" and is_in_section(other.noun, "clothing", "body part")
    if (
        is_worn
        and ends_in_head
        and mention.informal
        and mention.is_person
        and sample_bernoulli(0.14 if other.modifiers else 0.02)
    ):
        bare = [t for t in landmark if t.role != Role.OTHER or t.word not in ("a", "the")]
        if sample_bernoulli(0.5):
            return bare
        phrase.adjectives = bare + phrase.adjectives  # "red shirt guy"
        return []
    if (
        preposition == "with"
        and _is_described_part(other)
        and sample_bernoulli(0.15)
        and (words := _realize_whose_clause(mention, other, landmark))
    ):
        return words
    return realize_relation(mention, relation, landmark)


def _realize_landmarks(mention: Mention, relation: Relation) -> Tokens:
    words: Tokens = []
    for entity in relation.landmarks:
        child = mention.create_child(entity, relation.preposition, negated=relation.negated)
        words += child.claim_tokens(make_tokens("and" if words else "") + realize_entity(child))
    return words


def _assign_to_landmark(mention: Mention, phrase: Tokens) -> Tokens:
    """Assign the words of a relation itself to its first landmark."""
    landmarks = (t.mention for t in phrase if t.mention and t.mention.parent is mention)
    return next(landmarks).claim_tokens(phrase)


def _can_share_preposition(first: Relation, second: Relation) -> bool:
    is_worn = {is_in_section(r.landmarks[0].noun, "clothing") for r in (first, second)}
    is_same = (first.preposition, first.negated) == (second.preposition, second.negated)
    return is_same and first.preposition in ("with", "next_to", "behind") and len(is_worn) == 1


def _can_use_possessive(relation: Relation, entity: Entity, determiner: Tokens) -> bool:
    owner = relation.landmarks[0]
    has_content = any(token.role != Role.OTHER for token in determiner) or entity.is_other
    is_quantified = bool(determiner) and determiner[0].word in ("every", "each")
    is_quantified |= any(token.word == "of" for token in determiner)
    return (
        entity.noun not in ("", "person")
        and entity.count <= 1
        and not (has_content or is_quantified or is_in_section(owner.noun, "grip"))
        and not (owner.relations or owner.conjuncts)  # "the cat on the man's lap" is a cat
    )


def _realize_possessive(mention: Mention, owner: Tokens) -> Tokens:
    last = owner[-1]
    if last.word in ("him", "her"):
        return [*owner[:-1], last._replace(word="someone"), Token("'s")]
    if last.inflected and last.word.endswith("s"):
        return owner
    can_omit_apostrophe = last.role == Role.LANDMARK and last.word.endswith(("n", "l", "t", "r"))
    if (
        mention.informal
        and can_omit_apostrophe
        and mention.sample_bernoulli(0.12)
        and not is_plural_only(f"{last.word}s")
    ):
        return [*owner[:-1], last._replace(word=f"{last.word}s", inflected=True)]
    return [*owner, Token("'s")]


def _is_described_part(part: Entity) -> bool:
    return (
        len(part.modifiers) == 1
        and part == Entity(part.noun, part.modifiers, count=min(part.count, 1))
        and is_adjective(part.modifiers[0])
        and is_in_section(part.noun, "part", "body part", "clothing")
    )


def _realize_whose_clause(mention: Mention, part: Entity, landmark: Tokens) -> Tokens:
    """Convert "a frame that is not black" to "whose frame is not black", or return []."""
    noun = [token for token in landmark if token.role in NOUN_ROLES]
    description = [token for token in landmark if token.role not in (Role.OTHER, *NOUN_ROLES)]
    if not noun or (part.count != 1 and not noun[-1].inflected):
        return []
    verb = "are" if noun[-1].word.endswith("s") else "is"
    if description[0].role == Role.NEGATED:
        verb += mention.rng.choice((" not", " not", "n't"))
    return mention.fill_template("whose") + noun + make_tokens(verb) + description


def _realize_surface_position(mention: Mention) -> Tokens:
    """Realize a selector and a relation together: "on the left side of the table"."""
    entity = mention.entity
    if entity.selector not in ("left", "right", "middle") or not entity.relations:
        return []
    relation = entity.relations[0]
    has_frame = entity.zone or entity.row or entity.column or entity.selector_negated
    is_on_support = relation.preposition == "on" and not relation.negated
    is_on_support &= is_in_section(relation.landmarks[0].noun, "support")
    if has_frame or has_ordinal(mention) or not is_on_support or mention.sample_bernoulli(0.5):
        return []
    section = "in middle" if entity.selector == "middle" else "on part"
    landmark = _realize_landmarks(mention, relation)
    return mention.fill_template(section, landmark, SIDE=entity.selector)
