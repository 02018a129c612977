from random import Random

from refexp.data.synthetic.category_phrases import (
    NegativeSampler,
    generate_name_phrases,
    generate_position_phrases,
)
from refexp.records import Phrase, Record, Region


def make_record(objects, *phrases):
    regions = tuple(Region((x, 10, x + 20, 30), category) for category, x in objects)
    return Record(
        "id",
        None,
        200,
        100,
        "train",
        regions,
        tuple(Phrase(text, (target,)) for text, target in phrases),
    )


def test_name_phrases_target_all_instances_and_position_phrases_one():
    image = make_record([("Wine_Glass", 100), ("Wine_Glass", 0), ("Wine_Glass", 104), ("dog", 50)])

    names = {phrase.category: phrase.targets for phrase in generate_name_phrases(image, Random(0))}
    (side,) = generate_position_phrases(image, Random(0))

    assert names == {"wine glass": (0, 1, 2), "dog": (3,)}
    assert side.targets == (1,) and "left" in side.text and "wine glass" in side.text


def test_negative_sampler_requires_an_absent_named_category():
    people = make_record([("person", 0)], ("left guy", 0), ("left one", 0))
    dogs = make_record([("dog", 0)], ("left one", 0), ("brown dog", 0))
    sampler = NegativeSampler([people, dogs] * 5)

    def sample_negatives(image):
        return {phrase.text for phrase in sampler.sample(image, 20, Random(0))}

    assert sample_negatives(make_record([("cat", 0)])) == {"left guy", "brown dog"}
    assert sample_negatives(dogs) == {"left guy"}
    assert sample_negatives(make_record([(None, 0)])) == set()


def test_negative_sampler_ignores_position_words_of_a_dominant_category():
    bottles, cans = (
        make_record([(category, 0)], ("the left one", 0)) for category in ("bottle", "can")
    )
    assert NegativeSampler([bottles] * 40 + [cans]).sample(cans, 5, Random(0)) == []
