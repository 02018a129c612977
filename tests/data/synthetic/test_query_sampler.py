"""Generated queries, checked against symmetries and a naive resolver."""

from dataclasses import replace
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refexp.data.dataset import Dataset
from refexp.data.synthetic.phrases import add_generated_phrases
from refexp.data.synthetic.query_sampler import QUERY_KIND_WEIGHTS, SceneGraph, sample_queries
from refexp.language.en.nouns import get_category_names
from refexp.language.en.rendering import render_phrase
from refexp.records import Phrase, Record, Region
from refexp.structures.parse_tree import ALL, Entity, Modifier, Relation
from refexp.structures.spatial_predicates import SceneObject, evaluate_relation, resolve_entity

SIDE, NOUNS, COLORS = 1000, ("cup", "cup", "cup", "dog", "dog", "book"), ("red", "green", "blue")
seeds = st.integers(0, 10**6)


def make_object(noun, box, color=None, **rest):
    return SceneObject(box, get_category_names(noun), color, color and frozenset([color]), **rest)


def make_random_scene(seed):
    rng, objects = Random(seed), []
    nouns = rng.choices(NOUNS, k=rng.randint(2, 8))
    for noun in nouns:
        width, height = rng.uniform(60, 300), rng.uniform(60, 300)
        x, y = rng.uniform(0, SIDE - width), rng.uniform(0, SIDE - height)
        objects.append(make_object(noun, (x, y, x + width, y + height), rng.choice(COLORS)))
    return SceneGraph(objects, nouns, SIDE, True, ["zebra", "kite"], COLORS)


def make_row(count):
    return [make_object("cup", (100 * i, 0, 100 * i + 80, 80)) for i in range(count)]


def mirror_entity(entity):
    def other(word):
        return word and word.replace("left", "#").replace("right", "left").replace("#", "right")

    relations = tuple(
        Relation(other(r.preposition), tuple(map(mirror_entity, r.landmarks)), r.negated)
        for r in entity.relations
    )
    comparisons = tuple(
        replace(c, landmarks=tuple(map(mirror_entity, c.landmarks))) for c in entity.comparisons
    )
    return replace(
        entity,
        selector=other(entity.selector),
        zone=other(entity.zone),
        relations=relations,
        comparisons=comparisons,
        exclusions=tuple(map(mirror_entity, entity.exclusions)),
    )


@given(seeds)
def test_oracle_is_mirror_equivariant(seed):
    scene_graph = make_random_scene(seed)
    boxes = [(SIDE - t.box[2], t.box[1], SIDE - t.box[0], t.box[3]) for t in scene_graph.objects]
    flipped = [replace(item, box=box) for item, box in zip(scene_graph.objects, boxes, strict=True)]
    for query in sample_queries(scene_graph, 12, Random(seed)):
        assert sorted(resolve_entity(mirror_entity(query.entity), flipped)) == list(query.targets)


@given(seeds, st.sampled_from([0.5, 1, 4]))
def test_oracle_is_invariant_to_order_and_scale(seed, scale):
    scene_graph = make_random_scene(seed)
    order = Random(seed).sample(range(len(scene_graph.objects)), len(scene_graph.objects))
    objects = [scene_graph.objects[index] for index in order]
    objects = [replace(item, box=tuple(scale * value for value in item.box)) for item in objects]
    for query in sample_queries(scene_graph, 12, Random(seed)):
        indexes = resolve_entity(query.entity, objects)
        assert sorted(order[index] for index in indexes) == list(query.targets)


@given(st.integers(3, 10), st.data())
def test_ordinals_from_both_ends_agree(count, data):
    rank, objects = data.draw(st.integers(1, count)), make_row(count)
    assert resolve_entity(Entity("cup", selector="left", rank=rank), objects) == [rank - 1]
    assert resolve_entity(Entity("cup", selector="right", rank=count + 1 - rank), objects) == [
        rank - 1
    ]
    assert resolve_entity(Entity("cup", selector="left", rank=count + 1), objects) == []
    assert resolve_entity(Entity("cup", selector="middle"), objects) == (
        [count // 2] if count % 2 else None
    )


def get_center(box):
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def get_area(box):
    return (box[2] - box[0]) * (box[3] - box[1])


SORT_KEYS = {
    "left": lambda b: get_center(b)[0],
    "right": lambda b: -get_center(b)[0],
    "top": lambda b: get_center(b)[1],
    "bottom": lambda b: -get_center(b)[1],
    "largest": lambda b: -get_area(b),
    "smallest": get_area,
    "tallest": lambda b: b[1] - b[3],
    "shortest": lambda b: b[3] - b[1],
    "widest": lambda b: b[0] - b[2],
    "narrowest": lambda b: b[2] - b[0],
}
SIDES = {"left_of": "left", "right_of": "right"}


def resolve_naively(entity, objects):
    """Resolve `entity` without margins. Raises KeyError for an unsupported operator."""
    indexes = [i for i, item in enumerate(objects) if entity.noun in item.names]
    for modifier in entity.modifiers:
        indexes = [i for i in indexes if (objects[i].color == modifier.text) != modifier.negated]
    for relation in entity.relations:
        key = SORT_KEYS[SIDES[relation.preposition]]
        landmark_boxes = [objects[j].box for j in resolve_naively(relation.landmarks[0], objects)]
        # A few pixels to one side is not "to the left of".
        indexes = [
            i
            for i in indexes
            if any(
                key(landmark_box) - key(objects[i].box)
                > 0.1 * (landmark_box[2] - landmark_box[0] + objects[i].size[0])
                for landmark_box in landmark_boxes
            )
            != relation.negated
        ]
    for comparison in entity.comparisons:
        key = SORT_KEYS[comparison.comparator.removesuffix("r") + "st"]
        (landmark,) = resolve_naively(comparison.landmarks[0], objects)
        indexes = [i for i in indexes if key(objects[i].box) < key(objects[landmark].box)]
    for exclusion in entity.exclusions:
        indexes = [i for i in indexes if i not in resolve_naively(exclusion, objects)]
    if entity.zone or (entity.selector and entity.count == ALL):
        raise KeyError(entity)
    if not entity.selector:
        return indexes
    key = SORT_KEYS[entity.selector]
    selected = sorted(indexes, key=lambda i: key(objects[i].box))[entity.rank - 1 :][: entity.count]
    return [i for i in indexes if (i in selected) != entity.selector_negated]


def test_targets_match_naive_resolver():
    checked = set()
    for seed in range(120):
        scene_graph = make_random_scene(seed)
        for query in sample_queries(scene_graph, 12, Random(seed)):
            try:
                expected = resolve_naively(query.entity, scene_graph.objects)
            except KeyError:
                continue
            assert list(query.targets) == expected, render_phrase(query.entity)
            checked.add(query.kind)
    assert checked == QUERY_KIND_WEIGHTS.keys() - {"part"}


@given(seeds)
def test_queries_are_distinct_and_match_their_count(seed):
    scene_graph = make_random_scene(seed)
    queries = sample_queries(scene_graph, 10, Random(seed))
    assert queries == sample_queries(scene_graph, 10, Random(seed))
    assert 0 < len({query.entity for query in queries}) == len(queries) <= 10
    for query in queries:
        count, stated_count = len(query.targets), query.entity.count
        assert (
            count == 0
            if "absent" in query.kind
            else count > 1
            if stated_count == ALL
            else count == stated_count
        )
        if query.context is not None:
            (relation,) = query.entity.relations
            assert resolve_entity(relation.landmarks[0], scene_graph.objects) == [query.context]
            assert query.context not in query.targets


@given(seeds)
def test_opposite_prepositions_agree(seed):
    one, other = make_random_scene(seed).objects[:2]
    for forward, backward in (("left_of", "right_of"), ("above", "below"), ("next_to", "next_to")):
        assert evaluate_relation(forward, one, other) == evaluate_relation(backward, other, one)


def test_oracle_resolves_relations():
    table, dog = make_object("table", (0, 300, 600, 600)), make_object("dog", (900, 300, 1000, 400))
    cups = [make_object("cup", box) for box in ((50, 320, 110, 380), (780, 320, 840, 380))]
    objects = [*cups, table, dog, make_object("handle", (95, 335, 110, 360), parent_index=0)]

    def cup(preposition, *nouns, negated=False):
        relation = Relation(preposition, tuple(map(Entity, nouns)), negated)
        return resolve_entity(Entity("cup", relations=(relation,)), objects)

    assert cup("on", "table") == cup("with", "handle") == cup("farthest", "dog") == [0]
    assert cup("on", "table", negated=True) == cup("between", "table", "dog") == [1]
    assert cup("nearest", "dog") == cup("just_left_of", "dog") == [1]
    assert cup("left_of", "dog") == [0, 1]
    assert cup("right_of", "dog") == cup("on", "zebra") == []


def test_oracle_returns_none_within_margins():
    left = Entity("cup", selector="left")
    assert resolve_entity(left, make_row(2)) == [0]
    assert (
        resolve_entity(left, [*make_row(1), make_object("cup", (5, 200, 85, 280))]) is None
    )  # nearly level
    assert (
        resolve_entity(left, [*make_row(2), make_object("cup", (500, 0, 900, 300), crowd=True)])
        is None
    )
    assert (
        resolve_entity(Entity("cup", (Modifier("red"),)), make_row(2)) is None
    )  # of unknown colour
    assert resolve_entity(replace(left, selector="corner"), make_row(2)) is None  # unsupported
    with_tiny = [*make_row(2), make_object("cup", (-50, 0, -45, 5))]
    assert (
        resolve_entity(left, with_tiny),
        resolve_entity(left, with_tiny, include_tiny=True),
    ) == (None, [2])


def test_negated_side_returns_complement():
    objects = [*make_row(4), make_object("cup", (0, 200, 80, 280))]
    left = Entity("cup", selector="left", count=ALL)
    assert resolve_entity(left, objects) == [0, 4]
    assert resolve_entity(replace(left, selector_negated=True), objects) == [1, 2, 3]


def test_part_queries_use_the_parent_as_context():
    cups = [make_object("cup", (x, 0, x + 300, 300)) for x in (0, 600)]
    handles = [
        make_object("handle", (x, 90, x + 80, 200), parent_index=i)
        for i, x in enumerate((200, 800))
    ]
    scene_graph = SceneGraph([*cups, *handles], ["cup", "cup", "handle", "handle"], SIDE, True)
    queries = sample_queries(scene_graph, 8, Random(0), {"part": 1})
    assert {(q.targets, q.context) for q in queries} == {((2,), 0), ((3,), 1)}


@given(seeds)
def test_incomplete_scene_yields_only_name_queries(seed):
    for query in sample_queries(replace(make_random_scene(seed), complete=False), 12, Random(seed)):
        assert query.targets and query.entity == Entity(query.entity.noun)


def make_boxes_only_dataset(complete=True):
    records = []
    for seed in range(20):
        scene_graph = make_random_scene(seed)
        regions = map(
            Region,
            (t.box for t in scene_graph.objects),
            map(str.title, scene_graph.nouns),
            strict=False,
        )
        record = Record(str(seed), None, SIDE, SIDE, "train", tuple(regions), ())
        records.append(replace(record, complete=complete))
    return Dataset(records)


def test_generated_phrases_are_deterministic_and_model_labelled():
    data = add_generated_phrases(make_boxes_only_dataset())
    assert data == add_generated_phrases(make_boxes_only_dataset())
    for record in data.records:
        assert record.phrases and all(phrase.model_labelled for phrase in record.phrases)
        for phrase in record.phrases:
            assert all(record.regions[t].category.lower() in phrase.text for t in phrase.targets)
    counts = {len(phrase.targets) for record in data.records for phrase in record.phrases}
    assert {0, 1, 2} <= counts


def test_incomplete_records_get_no_absent_phrases():
    phrases = [
        p
        for record in add_generated_phrases(make_boxes_only_dataset(False)).records
        for p in record.phrases
    ]
    assert phrases and all(phrase.targets for phrase in phrases)


def test_dataset_with_phrases_is_unchanged():
    data = make_boxes_only_dataset()
    data.records[3] = replace(data.records[3], phrases=(Phrase("mine", (0,)),))
    assert add_generated_phrases(data) is data


RED = (Modifier("red"),)
BY_THE_DOG = (Relation("left_of", (Entity("dog"),)),)


@pytest.mark.parametrize(
    ("entity", "full", "short"),
    [
        (Entity("mug", RED, "left"), "the red mug on the left", "left red mug"),
        (Entity("mug", (), "top", 3), "the third mug from the top", "third mug from top"),
        (Entity("mug", (), "largest", 2), "the second largest mug", "second largest mug"),
        (Entity("woman", RED), "the woman in red", "woman in red"),
        (Entity("knife", count=2), "the two knives", "two knives"),
        (Entity("", RED), "the red one", "red one"),
        (Entity("mug", relations=BY_THE_DOG), "the mug to the left of the dog", "mug left of dog"),
    ],
)
def test_rendering_of_full_and_short_phrases(entity, full, short):
    assert (render_phrase(entity), render_phrase(entity, full=False)) == (full, short)
