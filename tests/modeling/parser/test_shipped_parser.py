"""The trees that the packaged parser gives for a table of phrases."""

import pytest

from refexp.checkpoint.bundle import STARTER, Bundle
from refexp.modeling.parser.network import Parser
from refexp.structures.parse_tree import ALL, Comparison, Entity, GridLines, Modifier, Relation

RED = (Modifier("red"),)


def make_mug(**fields):
    return Entity("mug", **fields)


def make_relations(preposition, *landmarks, **fields):
    entities = tuple(Entity(item) if isinstance(item, str) else item for item in landmarks)
    return (Relation(preposition, entities, **fields),)


def make_modifiers(text, kind):
    return (Modifier(text, kind=kind),)


TREES = {
    "the red mug": make_mug(modifiers=RED),
    "Please show me the leftmost mug.": make_mug(selector="left"),
    "the mug that is not red": make_mug(modifiers=(Modifier("red", negated=True),)),
    "the mug on the tray": make_mug(relations=make_relations("on", "tray")),
    "mug between the kettle and the jar": make_mug(
        relations=make_relations("between", "kettle", "jar")
    ),
    "the man without a hat": Entity("man", relations=make_relations("with", "hat", negated=True)),
    "the dog's collar": Entity("collar", relations=make_relations("of", "dog")),
    "woman cutting a cake": Entity(
        "woman", relations=make_relations("with", "cake", verb="cutting")
    ),
    # Order and count
    "the seventeenth mug from the right": make_mug(selector="right", rank=17),
    "the thirty-second mug": make_mug(selector="left", rank=32),
    "41st mug from the top": make_mug(selector="top", rank=41),
    "the last mug counting from the right": make_mug(selector="left"),
    "the second to last mug": make_mug(selector="right", rank=2),
    "the second and fifth mugs": make_mug(selector="left", rank=2, count=2, listed_ranks=(2, 5)),
    "the third to sixth mugs from the left": make_mug(selector="left", rank=3, count=4),
    "the last four mugs": make_mug(selector="right", count=4),
    "the fourteen mugs": make_mug(count=14),
    "both mugs": make_mug(count=2),
    "every mug": make_mug(count=ALL),
    # Grids
    "the mug in row 4, column 2": make_mug(
        row=GridLines("top", (4,)), column=GridLines("left", (2,))
    ),
    "third mug in the bottom row": make_mug(selector="left", rank=3, row=GridLines("bottom")),
    "all mugs in the second column from the right": make_mug(
        count=ALL, column=GridLines("right", (2,))
    ),
    "the mug in the lower left corner": make_mug(selector="bottom_left"),
    # Size and distance
    "the little mug": make_mug(selector="smallest"),
    "the third biggest mug": make_mug(selector="largest", rank=3),
    "the taller of the two mugs": make_mug(selector="tallest", set_size=2),
    "the mug bigger than the jar": make_mug(comparisons=(Comparison("larger", (Entity("jar"),)),)),
    "the mug furthest from the jar": make_mug(relations=make_relations("farthest", "jar")),
    "the mug nearest the top edge": make_mug(selector="top"),
    # Set operations
    "the mug and the jar": make_mug(conjuncts=(Entity("jar"),)),
    "a mug or a jar": make_mug(conjuncts=(Entity("jar"),), conjunction="or"),
    "the first and last mug": make_mug(selector="left", conjuncts=(make_mug(selector="right"),)),
    "all the mugs apart from the red one": make_mug(
        count=ALL, exclusions=(make_mug(modifiers=RED),)
    ),
    "every mug but the last": make_mug(count=ALL, exclusions=(make_mug(selector="right"),)),
    "the other mug": make_mug(is_other=True),
    "mug . jar .": make_mug(count=ALL, conjuncts=(Entity("jar", count=ALL),), conjunction="list"),
    # Printed text and functions
    "the crate labelled FRAGILE": Entity("crate", make_modifiers("FRAGILE", "text")),
    "tram number 14": Entity("tram", make_modifiers("14", "text")),
    "the sign that says no parking": Entity("sign", make_modifiers("no parking", "text")),
    "something to write with": Entity("", make_modifiers("to write with", "function")),
    # Spelling
    "teh yelow botle on the rigth": Entity("bottle", (Modifier("yellow"),), "right"),
}


@pytest.fixture(scope="module")
def parser():
    return Parser.open(Bundle.open(STARTER).directory)


@pytest.mark.parametrize(("phrase", "expected"), TREES.items(), ids=list(TREES))
def test_phrase_has_the_expected_tree(parser, phrase, expected):
    [parse] = parser.parse([phrase])
    assert (parse.target, parse.unparsed_words) == (expected, ())
    assert parse.english_prob > 0.5


@pytest.mark.parametrize(
    ("phrase", "word"), [("the green \N{DOG}", "\N{DOG}"), ("every other mug", "other")]
)
def test_unsupported_word_is_reported(parser, phrase, word):
    assert word in parser.parse([phrase])[0].unparsed_words


@pytest.mark.parametrize(
    "phrase",
    [
        "el paraguas rojo junto a la puerta",
        "der kleine Junge mit dem Ball",
        "la voiture garée devant la maison",
        "桌子上的红色杯子",
        "左側の白い猫",
    ],
)
def test_foreign_phrase_is_not_english(parser, phrase):
    assert parser.parse([phrase])[0].english_prob < 0.5
