from refexp.inference.parsing import parse_with_names
from refexp.structures.parse_tree import Entity, Parse


def parse_last_words(phrase):
    """Parse a list, and keep only the last word of each item."""
    first, *rest = (Entity(item.split()[-1]) for item in phrase.split(" . "))
    return Parse(Entity(first.noun, conjuncts=tuple(rest), conjunction="list"), english_prob=0.1)


def test_any_number_of_custom_names_stay_whole():
    names = [f"{rank} of hearts" for rank in range(40)]
    parse = parse_with_names(parse_last_words, " . ".join(names).upper(), names)
    assert [entity.noun for entity in parse.target.walk()] == names
    assert parse.english_prob == 1


def test_a_placeholder_never_replaces_a_word_of_the_phrase():
    parse = parse_with_names(parse_last_words, "widget . left turn sign", ["left turn sign"])
    assert [entity.noun for entity in parse.target.walk()] == ["widget", "left turn sign"]
