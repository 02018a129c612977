"""The contract of every registered language, and English decoding from scripted scores."""

import math
from dataclasses import dataclass, field
from random import Random

import numpy as np
import pytest

from refexp.language.decoding import TagScores
from refexp.language.en.ood_examples import sample_pseudoword
from refexp.language.en.spelling import correct_spelling
from refexp.language.registry import LANGUAGES
from refexp.language.tagging import TRAITS, Role
from refexp.language.tokenization import split_words, tokenize_phrase
from refexp.modeling.parser.network import LABEL_SIZES
from refexp.structures.parse_tree import Entity, GridLines, Modifier, Relation

TREES = [
    Entity("cup", (Modifier("red"),), "left", 12, relations=(Relation("on", (Entity("tray"),)),)),
    Entity("cup", count=0, row=GridLines("top"), exclusions=(Entity("cup", selector="right"),)),
    Entity("cup", (Modifier("EXIT", kind="text"),), conjuncts=(Entity("spoon"),)),
]


@dataclass
class RandomTagger:
    seed: int

    def score_words(self, words):
        rng, size = np.random.default_rng(self.seed), len(words) + 1
        logits = {name: rng.normal(size=(size, n)) for name, n in LABEL_SIZES.items()}
        logits["role"][:, Role.OTHER] += 1.5  # the role that could drop a word
        logits["elided"][:, 0] += 1.5
        labels = {k: v - np.logaddexp.reduce(v, 1, keepdims=True) for k, v in logits.items()}
        return TagScores(labels, rng.normal(size=(size, size)))

    def is_in_vocabulary(self, word):
        return True


@dataclass
class ScriptedTagger:
    """Gives probability 0.99 to each scripted label. Every entity has the same `traits`."""

    roles: list[Role]
    owners: list[int] | None = None
    inflected: tuple[int, ...] = ()
    traits: dict = field(default_factory=dict)

    def score_words(self, words):
        size = len(words) + 1
        traits = {"count": 1} | self.traits
        indexes = {name: [v.index(traits.get(name, v[0]))] * size for name, v in TRAITS.items()}
        indexes["role"], indexes["elided"] = [0, *self.roles], [0] * size
        indexes["inflected"] = [int(position in self.inflected) for position in range(size)]
        labels = {name: make_log_probs(indexes[name], n) for name, n in LABEL_SIZES.items()}
        owners = [0, *(self.owners or [0] * len(words))]
        return TagScores(labels, 100 * make_log_probs(owners, size))

    def is_in_vocabulary(self, word):
        return True


def make_log_probs(indexes, size):
    table = np.full((len(indexes), size), math.log(0.01 / (size - 1)), np.float32)
    table[range(len(indexes)), indexes] = math.log(0.99)
    return table


def parse_tagged(tagged_phrase, owners=None, inflected=(), **traits):
    """Parse a phrase in which "word/ROLE" scripts a role, and a bare word has `Role.OTHER`."""
    words, _, roles = zip(*(part.partition("/") for part in tagged_phrase.split()), strict=True)
    tagger = ScriptedTagger([Role[role or "OTHER"] for role in roles], owners, inflected, traits)
    return LANGUAGES["en"].parse_phrase(" ".join(words), tagger)


@pytest.mark.parametrize("code", LANGUAGES)
@pytest.mark.parametrize("tree", TREES)
def test_generated_phrases_are_seeded_and_distinguish_trees(code, tree):
    generate_phrase = LANGUAGES[code].generate_phrase
    assert generate_phrase(tree) == generate_phrase(tree) != generate_phrase(Entity("cup"))
    assert generate_phrase(tree, Random(1)) == generate_phrase(tree, Random(1))
    assert len({generate_phrase(tree, Random(seed)) for seed in range(20)}) > 10


@pytest.mark.parametrize("code", LANGUAGES)
def test_an_unknown_word_is_never_dropped_whatever_the_scores(code):
    language, rng = LANGUAGES[code], Random(0)
    for seed in range(600):
        parts = language.generate_phrase(rng.choice(TREES), rng).split()
        unknown = sample_pseudoword(rng) if seed % 10 else "\N{DOG}"
        parts.insert(rng.randint(0, len(parts)), unknown)
        parse = language.parse_phrase(" ".join(parts), RandomTagger(seed))
        texts = [*parse.unparsed_words]
        for entity in parse.target.walk():
            texts += [entity.noun, *(modifier.text for modifier in entity.modifiers)]
        assert unknown in split_words(" ".join(texts)), (seed, parts)
        assert 0 <= parse.confidence <= 1


def test_decoding_builds_the_tree_and_multiplies_its_probabilities():
    phrase = "cups/NOUN by dark/MODIFIER red/CONTINUED one/SAME"
    parse = parse_tagged(phrase, [0, 5, 5, 5, 0], [1], link="next_to")
    landmark = Entity("cup", (Modifier("dark red"),))
    assert parse.target == Entity("cup", relations=(Relation("next_to", (landmark,)),))
    # 5 roles, 6 elisions, 1 inflection, 10 traits of the target and 12 of the landmark.
    assert parse.confidence == pytest.approx(0.99**34, rel=1e-4)


def test_decoding_breaks_pointer_cycles():
    parse = parse_tagged("cup/LANDMARK tray/LANDMARK", [2, 1])
    assert sorted(entity.noun for entity in parse.target.walk()) == ["", "cup", "tray"]
    assert parse.confidence < 0.01


def test_depth_is_not_capped():
    parse = parse_tagged("cup/LANDMARK " * 125, list(range(125)))
    assert len(list(parse.target.walk())) == 126


@pytest.mark.parametrize(
    ("phrase", "fields"),
    [
        ("two/RANK thousand/RANK first/RANK", {"selector": "left", "rank": 2001}),
        ("144/COUNT", {"count": 144}),
        ("second/RANK to fourth/RANGE_END", {"selector": "left", "rank": 2, "count": 3}),
        ("1st/RANK and 3rd/RANK", {"selector": "left", "count": 2, "listed_ranks": (1, 3)}),
        ("first/ROW two/ROW_COUNT rows", {"row": GridLines("top", (1, 2))}),
        ("first/RANK of column 2/COLUMN", {"selector": "top", "column": GridLines("left", (2,))}),
        ("No/TEXT . 2D/CONTINUED", {"modifiers": (Modifier("No . 2D", kind="text"),)}),
    ],
)
def test_values_are_computed_from_tagged_words(phrase, fields):
    parse = parse_tagged(f"cup/NOUN {phrase}")
    assert (parse.target, parse.unparsed_words) == (Entity("cup", **fields), ())


@pytest.mark.parametrize(
    ("phrase", "fields"),
    [
        ("last cup/NOUN from the right", {"selector": "left"}),
        ("cup/NOUN farthest from the right edge", {"selector": "left"}),
        ("next to last cup/NOUN", {"selector": "right", "rank": 2}),
        ("the right/NOUN cup/NOUN", {"selector": "right"}),
        ("cup/NOUN farthest to the right", {"selector": "right"}),
        (
            "first/RANK and last cup/NOUN",
            {"selector": "left", "conjuncts": (Entity("cup", selector="right"),)},
        ),
        (
            "row 2/COLUMN , third/ROW cup/NOUN from the right",
            {"selector": "right", "rank": 3, "row": GridLines("top", (2,))},
        ),
    ],
)
def test_constraints_override_inconsistent_labels(phrase, fields):
    assert parse_tagged(phrase, selector="right").target == Entity("cup", **fields)


@pytest.mark.parametrize(
    ("phrase", "traits", "expected"),
    [
        ("please find the left cup/NOUN", {"selector": "left"}, ()),
        ("the top left cup/NOUN", {"selector": "left"}, ("top",)),
        ("the lower left cup/NOUN", {"selector": "top_left"}, ("lower",)),
        ("cup/NOUN farthest from the left edge", {"selector": "right"}, ()),
        ("water the plant/NOUN in the photo", {}, ()),
        ("water bottle/NOUN with a pink/MODIFIER label", {}, ("water", "label")),
        ("neither the cup/NOUN nor the spoon/LANDMARK", {"link": "except"}, ("neither",)),
        ("the twelfth cup/NOUN", {"rank": 9}, ("twelfth",)),
        ("the cup/NOUN that is not red/MODIFIER", {}, ("not",)),
        ("the red/MODIFIER find cup/NOUN", {}, ("find",)),
        ("the cup/NOUN or spoon/NOUN", {}, ("or",)),
        ("zero/COUNT cups/NOUN", {}, ("zero",)),
        ("two/COUNT cups/NOUN three/COUNT", {}, ("three",)),
        ("cups/NOUN 4/RANK to 2/RANGE_END", {}, ("2",)),
        ("green/MODIFIER \N{DOG}/NOUN", {}, ("\N{DOG}",)),
    ],
)
def test_words_without_an_operator_are_unparsed(phrase, traits, expected):
    assert parse_tagged(phrase, **traits).unparsed_words == expected


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("teh secnod cupp from the rigth", "the second cup from the right"),
        ("yelow botle, gren spoom", "yellow bottle , green spoon"),
        ("ocarina zorblax scone", "ocarina zorblax scone"),
        ('sign that says "Yelow" or Botle', "sign that says yelow or botle"),
    ],
)
def test_correct_spelling(typed, expected):
    words = correct_spelling(tokenize_phrase(typed), lambda word: False)
    assert " ".join(word.text for word in words) == expected
