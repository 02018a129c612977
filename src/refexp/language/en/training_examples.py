"""The parser's training examples: tagged wordings of random trees, and non-English phrases."""

from collections.abc import Sequence
from random import Random
from string import ascii_lowercase
from typing import NamedTuple

from refexp.language.en import ood_examples
from refexp.language.en.dictionary import load_open_classes
from refexp.language.en.lexicon import CONTENT_SECTIONS, get_section_entries
from refexp.language.en.mention import Mention, Token, Tokens, tag_tokens
from refexp.language.en.modifier_sampler import sample_weighted
from refexp.language.en.realization import add_unparsed_words, normalize_tokens, realize_utterance
from refexp.language.en.relations import replace_verbs
from refexp.language.en.tree_sampler import TreeSampler
from refexp.language.tagging import NOUN_ROLES, NUMBER_ROLES, Role, Tagging
from refexp.language.tokenization import PAUSE, split_words
from refexp.structures.parse_tree import Entity

_EXAMPLE_KINDS = {
    "phrase": 86, "noun": 5, "unsupported": 2.5, "foreign": 4, "pseudoword": 1.5,
    "keyboard noise": 0.5, "function words": 0.5,
}  # fmt: skip
_TEXT_ROLES = (Role.TEXT, Role.NEGATED_TEXT, Role.CONTINUED)
_ARTICLES = ("the", "a", "an")


class Example(NamedTuple):
    tagging: Tagging
    is_english: bool


def sample_example(nouns: Sequence[str], rng: Random) -> Example:
    """Sample one example. `nouns` are lower case and singular, and extend the grammar's."""
    sampler = TreeSampler(nouns, rng)
    match kind := sample_weighted(_EXAMPLE_KINDS, rng):
        case "foreign":
            return _tag_non_english(ood_examples.sample_foreign_phrase(rng), Role.NOUN, rng)
        case "keyboard noise":
            return _tag_non_english(ood_examples.sample_keyboard_noise(rng), Role.NOUN, rng)
        case "function words":
            return _tag_non_english(ood_examples.sample_function_words(rng), Role.OTHER, rng)
    is_english = kind != "pseudoword"
    tree = sampler.sample_tree(None if is_english else ood_examples.sample_pseudoword(rng))
    is_bare = kind == "noun" or (not is_english and rng.random() < 0.4)
    if is_bare and tree.noun and tree.noun not in get_section_entries("region"):
        tree = Entity(tree.noun)
    target = Mention(tree, rng, informal=True)
    is_unsupported = kind == "unsupported" and tree.conjunction != "list"
    tokens = add_unparsed_words(target) if is_unsupported else realize_utterance(target)
    tokens = _vary_case(_add_noise(replace_verbs(target, tokens), rng), rng)
    return Example(tag_tokens(tokens, target), is_english)


def _tag_non_english(phrase: str, role: Role, rng: Random) -> Example:
    """Tag every word with `role`. As one noun, a foreign phrase reaches the text encoder whole."""
    target = Mention(Entity(""), rng)
    tokens = [Token(word, role, target) for word in split_words(phrase)]
    return Example(tag_tokens(_vary_case(tokens, rng), target), is_english=False)


def _add_noise(tokens: Tokens, rng: Random) -> Tokens:
    """Randomly drop articles, commas and apostrophes, add a typo, or insert an unknown word."""
    dropped = set(_ARTICLES) if rng.random() < 0.22 else set()
    dropped |= {PAUSE} if rng.random() < 0.15 else set()
    if rng.random() < 0.3 and tokens[0].word in _ARTICLES and len(tokens) > 1:
        tokens = tokens[1:]
    # Without its article, "open the laptop" would read as a noun phrase.
    ambiguous = get_section_entries(*CONTENT_SECTIONS)
    kept = [
        token
        for previous, token in zip([Token(""), *tokens], tokens, strict=False)
        if token.role != Role.OTHER
        or token.word not in dropped
        or (previous.mention is None and previous.word in ambiguous)
    ]
    tokens = normalize_tokens(kept) or tokens
    if rng.random() < 0.2:
        tokens = [token._replace(word=token.word.replace("n't", "nt")) for token in tokens]
    index = rng.randrange(len(tokens))
    if rng.random() < 0.06 and tokens[index].role not in NUMBER_ROLES:
        tokens[index] = tokens[index]._replace(word=_add_typo(tokens[index].word, rng))
    return _insert_unknown_word(tokens, rng) if rng.random() < 0.04 else tokens


def _insert_unknown_word(tokens: Tokens, rng: Random) -> Tokens:
    """Insert an unparsed word where it cannot be read as a noun or a modifier."""
    indexes = [
        index
        for index, token in enumerate(tokens)
        if token.role in (Role.OTHER, *NUMBER_ROLES)
        and (tokens[index - 1].role == Role.OTHER if index else token.word in _ARTICLES)
        and (token.word in _ARTICLES or tokens[index - 1].word not in _ARTICLES)
    ]
    if not indexes:
        return tokens
    word = rng.choice(load_open_classes()[rng.choice(("noun", "adverb", "adjective"))])
    word = ood_examples.sample_pseudoword(rng) if rng.random() < 0.5 else word
    index = rng.choice(indexes)
    return [*tokens[:index], Token(word, Role.UNPARSED), *tokens[index:]]


def _add_typo(word: str, rng: Random) -> str:
    if len(word) < 4 or not word.isalpha():
        return word
    if word == "from" and rng.random() < 0.7:
        return "form"  # The spelling corrector cannot repair a typo that is a word.
    index = rng.randrange(1, len(word) - 1)
    letter, following = word[index], word[index + 1]
    replacements = (
        following,
        following + letter,
        letter * 2 + following,
        rng.choice(ascii_lowercase) + following,
    )
    return word[:index] + rng.choice(replacements) + word[index + 2 :]


def _vary_case(tokens: Tokens, rng: Random) -> Tokens:
    """Capitalize words that are not printed text, as sentences, names and acronyms are."""
    is_title_case, is_sentence = rng.random() < 0.01, rng.random() < 0.2
    varied = []
    for index, token in enumerate(tokens):
        word = token.word
        if word in get_section_entries("acronym") and rng.random() < 0.7:
            word = word.upper()
        elif word.isascii() and word.islower() and token.role not in _TEXT_ROLES:
            is_name = word in get_section_entries("nationality") or word in ("i", "christmas")
            probability = 0.7 if is_name else 0.012 if token.role in NOUN_ROLES else 0.002
            is_initial = (is_sentence and index == 0) or (is_title_case and len(word) > 2)
            if is_initial or rng.random() < probability:
                word = word.upper() if rng.random() < 0.05 else word.capitalize()
        varied.append(token._replace(word=word))
    return varied
