from dataclasses import replace
from random import Random

import pytest

from refexp.language.en.coverage import find_unparsed_words
from refexp.language.en.inflection import pluralize, singularize
from refexp.language.en.lexicon import load_sections, sample_entry
from refexp.language.en.mention import Mention, tag_tokens
from refexp.language.en.realization import realize_utterance, sample_phrase
from refexp.language.en.rendering import render_phrase
from refexp.language.en.training_examples import sample_example
from refexp.language.en.tree_sampler import TreeSampler
from refexp.language.tagging import Role
from refexp.language.tokenization import Shape, split_words, tokenize_phrase
from refexp.language.tree_builder import build_tree
from refexp.structures.parse_tree import (
    COMPARATORS,
    CONJUNCTIONS,
    LAYOUT_SELECTORS,
    PREPOSITIONS,
    SELECTORS,
    Entity,
    GridLines,
    Modifier,
    Relation,
)


def normalize_tree(entity):
    """Remove what the wording decides: the order of children, verbs and pronouns."""

    def normalize_all(entities):
        return tuple(map(normalize_tree, entities))

    relations = [
        replace(r, landmarks=normalize_all(r.landmarks), verb="") for r in entity.relations
    ]
    return replace(
        entity,
        has_possessive=False,
        modifiers=tuple(sorted(entity.modifiers, key=repr)),
        relations=tuple(sorted(relations, key=repr)),
        comparisons=tuple(
            replace(c, landmarks=normalize_all(c.landmarks)) for c in entity.comparisons
        ),
        exclusions=normalize_all(entity.exclusions),
        conjuncts=normalize_all(entity.conjuncts),
    )


def assert_round_trip(tree, rng):
    target = Mention(tree, rng, informal=True)
    tagging = tag_tokens(realize_utterance(target), target)
    actual, consumed = build_tree(tagging)
    phrase = " ".join(word.surface for word in tagging.words)
    assert normalize_tree(actual) == normalize_tree(tree), phrase
    assert find_unparsed_words(tagging, actual, consumed) == (), phrase


def test_tags_round_trip_to_the_sampled_tree_with_no_unparsed_word():
    rng = Random(0)
    trees = [TreeSampler(["widget"], rng).sample_tree() for _ in range(3000)]
    for tree in trees:
        assert_round_trip(tree, rng)
    entities = [entity for tree in trees for entity in tree.walk()]
    assert {entity.selector for entity in entities} == {None, *SELECTORS, *LAYOUT_SELECTORS}
    assert {r.preposition for entity in entities for r in entity.relations} == set(PREPOSITIONS)
    assert {c.comparator for entity in entities for c in entity.comparisons} == set(COMPARATORS)
    assert {entity.conjunction for entity in entities if entity.conjuncts} == set(CONJUNCTIONS)


@pytest.mark.parametrize("selector", SELECTORS)
def test_trees_outside_the_sampler_round_trip(selector):
    rng = Random(selector)
    for preposition in PREPOSITIONS * 3:
        landmark = Entity(rng.choice(["cup", "man", "hat"]), count=rng.choice([0, 1, 2]))
        rank = rng.choice([1, 2, 10, 4021])
        tree = Entity(
            rng.choice(["cup", "woman", "", "bowl of rice"]),
            (Modifier("mauve", rng.random() < 0.5),),
            selector,
            rank=rank,
            count=rng.choice([1, 2, 144, *[0] * (rank == 1)]),
            zone=rng.choice([None, None, "front", "back"]),
            selector_negated=rng.random() < 0.3,
            relations=(Relation(preposition, (landmark,), rng.random() < 0.3),),
        )
        assert_round_trip(tree, rng)


@pytest.mark.parametrize(
    ("tree", "full", "short"),
    [
        (Entity("mug", (Modifier("red"),), "left"), "the red mug on the left", "left red mug"),
        (
            Entity("cup", selector="right", rank=21),
            "the twenty first cup from the right",
            "twenty first cup from right",
        ),
        (
            Entity("box", row=GridLines("bottom", (2,))),
            "the box in the second row from the bottom",
            "box in second row from the bottom",
        ),
        (
            Entity("cup", conjuncts=(Entity("spoon"),), conjunction="or"),
            "the cup or the spoon",
            "cup or spoon",
        ),
    ],
)
def test_render_phrase(tree, full, short):
    assert (render_phrase(tree), render_phrase(tree, full=False)) == (full, short)


def test_sample_phrase_is_diverse_and_seeded():
    tree = Entity("cup", (Modifier("red"),), "left", relations=(Relation("on", (Entity("tray"),)),))
    wordings = [sample_phrase(tree, Random(seed)) for seed in range(200)]
    assert len(set(wordings)) > 150
    assert all({"red", "tray"} <= set(split_words(wording)) for wording in wordings)
    assert sample_phrase(tree, Random(7)) == wordings[7]


def test_examples_have_every_role_and_some_are_not_english():
    rng = Random(1)
    examples = [sample_example(["widget"], rng) for _ in range(2000)]
    assert {tag.role for example in examples for tag in example.tagging.tags} == set(Role)
    assert 80 < sum(not example.is_english for example in examples) < 180


def test_every_template_is_well_formed():
    rng = Random(2)
    for name, entries in load_sections().items():
        assert all(entry.count("(") == entry.count(")") for entry in entries), name
        assert not set("()<>|*") & set("".join(sample_entry(name, rng) for _ in range(20))), name


@pytest.mark.parametrize(
    ("singular", "plural"),
    [
        ("coffee table", "coffee tables"),
        ("bowl of rice", "bowls of rice"),
        ("cameraman", "cameramen"),
        ("person", "people"),
        ("berry", "berries"),
        ("cookie", "cookies"),
        ("toy", "toys"),
        ("bus", "buses"),
        ("vase", "vases"),
        ("wine glass", "wine glasses"),
        ("knife", "knives"),
        ("glove", "gloves"),
        ("sheep", "sheep"),
        ("scissors", "scissors"),
        ("", ""),
    ],
)
def test_inflection(singular, plural):
    assert (pluralize(singular), singularize(plural), singularize(singular)) == (
        plural,
        singular,
        singular,
    )


@pytest.mark.parametrize(
    ("phrase", "words"),
    [
        ("The DOG\u2019s T-shirt!", "the dog 's t shirt"),
        ("a boy ' s hat , not red ..", "a boy 's hat , not red"),
        ("(the dogs' bowl) isn't 'small'", "the dogs bowl , isn't small"),
        ("?!", ""),
        ("sp\u200boon", "spoon"),
        ("rows 2-4 & the green \U0001f415", "rows 2 - 4 and the green \U0001f415"),
    ],
)
def test_split_words(phrase, words):
    assert split_words(phrase) == words.split()


def test_word_shapes_record_case_quotes_and_periods():
    shapes = [word.shape for word in tokenize_phrase('Acme BANK sign . "go on"')]
    expected = ["CAPITALIZED", "UPPER_CASE", "PLAIN", "PERIOD", "QUOTED", "QUOTED"]
    assert shapes == [Shape[name] for name in expected]
    assert {word.shape for word in tokenize_phrase("THE RED CUP")} == {Shape.PLAIN}
