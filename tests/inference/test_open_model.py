"""Invariants of an open-vocabulary model that do not depend on its accuracy."""

from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from random import Random

import pytest
import torch
from PIL import Image

import refexp
from refexp.data.dataset import open_dataset
from refexp.errors import InputError, LimitError
from refexp.inference.generation.naming import predict_box_names
from refexp.inference.model import Model
from refexp.language.en.rendering import POSITION_WORDS
from refexp.modeling.composer.network import Composer
from refexp.modeling.detectors import open_vocabulary as open_detector
from refexp.modeling.features.colors import BASIC_COLOR_BY_WORD
from refexp.modeling.parser.network import Parser
from refexp.modeling.pretrained import get_offline_name
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.results import STYLES
from refexp.structures.parse_tree import ALL, Entity, Modifier, Parse, Relation

STAR, RED = Entity("star"), (Modifier("red"),)
# The tiny parser is inaccurate, so these phrases have fixed trees.
TREES = {
    "circle": Entity("circle"),
    "the mug": Entity("mug"),
    "the second square from the left": Entity("square", selector="left", rank=2),
    "the stars": Entity("star", count=ALL),
    "three kettles": Entity("kettle", count=3),
    "the red mug": Entity("mug", RED),
    "the one that is not red": Entity("", (Modifier("red", negated=True),)),
    "the mug next to the star": Entity("mug", relations=(Relation("next_to", (STAR,)),)),
    "the mug between the stars": Entity(
        "mug", relations=(Relation("between", (replace(STAR, count=ALL),)),)
    ),
}
PHRASES = [*TREES, "big blue triangle on the left", "zorblax", "左边的杯子"]


@pytest.fixture(autouse=True)
def known_trees(monkeypatch):
    parse = Parser.parse

    def parse_known(self, phrases):
        return [Parse(TREES[p]) if p in TREES else parse(self, [p])[0] for p in phrases]

    monkeypatch.setattr(Parser, "parse", parse_known)


@pytest.fixture(scope="module")
def record(open_run):
    return open_dataset(open_run / "dataset").split("test")[0]


@pytest.fixture(scope="module")
def boxes(record):
    return [list(region.box) for region in record.regions]


@pytest.fixture(scope="module")
def model(open_model):
    """The model with `absent_below` 0, so that readable phrases always return boxes."""
    return with_thresholds(open_model, absent_below=0.0)


def with_thresholds(model, **values):
    calibration = {
        source: item.model_copy(
            update={n: getattr(item, n).model_copy(update=values) for n in ("default", "in_domain")}
        )
        for source, item in model.bundle.manifest.calibration.items()
    }
    manifest = model.bundle.manifest.model_copy(update={"calibration": calibration})
    return Model(replace(model.bundle, manifest=manifest), model.device)


def make_random_boxes(count):
    rng = Random(count)
    corners = [(rng.uniform(0, 260), rng.uniform(0, 260)) for _ in range(count)]
    return [[x, y, x + rng.uniform(15, 60), y + rng.uniform(15, 60)] for x, y in corners]


def assert_well_formed(match, scene, among=None):
    allowed = set(range(len(scene.boxes)) if among is None else among)
    ranked = [candidate.index for candidate in match.ranking]
    probabilities = [candidate.probability for candidate in match.ranking]
    assert len(set(ranked)) == len(ranked) and set(ranked) <= allowed
    assert [c.box for c in match.ranking] == [scene.boxes[index] for index in ranked]
    assert probabilities == sorted(probabilities, reverse=True) and all(
        probability >= 0 for probability in probabilities
    )
    assert not probabilities or sum(probabilities) == pytest.approx(1, abs=1e-3)
    assert all(0 <= value <= 1 for value in (match.confidence, match.presence_score, *match.scores))
    assert len(match.scores) == len(match.indexes)
    assert (match.ambiguity_reason is not None) == (match.status == "ambiguous")
    assert match.boxes == [scene.boxes[index] for index in match.indexes]
    if match.status == "absent":
        assert (match.box, match.index, match.context, match.indexes) == (None, None, None, [])
    else:
        assert (match.index, match.box) == (match.indexes[0], match.boxes[0])
        assert match.index == ranked[0] and set(match.indexes) <= set(ranked)
        assert len(set(match.indexes)) == len(match.indexes)


def assert_same(one, other):
    """Assert equal matches, up to rounding and box indexes."""
    assert (one.status, one.boxes, one.context) == (other.status, other.boxes, other.context)
    assert one.confidence == pytest.approx(other.confidence, abs=2e-5)
    probabilities = [{tuple(c.box): c.probability for c in item.ranking} for item in (one, other)]
    assert probabilities[0] == pytest.approx(probabilities[1], abs=1e-4)


def test_bundle_contains_all_networks(open_model):
    manifest = open_model.bundle.manifest
    assert {*open_detector.FILES, Parser.file, Composer.file} <= manifest.checksums.keys()
    assert open_model.candidates == "open"
    assert set(open_model.sources) == {"given", "open", "proposals"}
    curves = open_model.bundle.read_history().curves
    for stage in ("classes", "parser", "composer"):
        assert min(row["val_loss"] for row in curves[stage]) < curves[stage][0]["val_loss"]


@pytest.mark.parametrize("source", ["open", "proposals"])
def test_listed_pretrained_files_suffice_offline(
    open_model, record, boxes, source, tmp_path, monkeypatch
):
    for network, files in open_model.bundle.get_pretrained_files(source).items():
        (tmp_path / get_offline_name(network)).mkdir(exist_ok=True)
        for file in files:
            copy = tmp_path / get_offline_name(network) / file
            copy.write_bytes((Path(network.name) / file).read_bytes())
    online = refexp.load(open_model.bundle.directory, candidates=source)
    expected = [online.encode(record.image, item).find_all(PHRASES) for item in (None, boxes)]
    monkeypatch.setenv("REFEXP_MODELS", str(tmp_path))
    offline = refexp.load(open_model.bundle.directory, candidates=source)
    assert [
        offline.encode(record.image, item).find_all(PHRASES) for item in (None, boxes)
    ] == expected


@pytest.mark.parametrize("source", ["given", "open", "proposals"])
def test_matches_are_well_formed(model, record, boxes, source):
    given = boxes if source == "given" else None
    scene = model.build_scene(model.encode(record.image).features, given, source)
    for match in scene.find_all(PHRASES):
        assert_well_formed(match, scene)
        assert match.indexes
    among = [len(scene.boxes) - 1, 1, 1]
    for match in scene.find_all(PHRASES, among):
        assert_well_formed(match, scene, among)
        assert {candidate.index for candidate in match.ranking} == set(among)


@pytest.mark.parametrize(
    ("values", "status"),
    [
        ({"absent_below": 1.0}, "absent"),
        ({"absent_below": 0.0, "found_from": 0.0}, "found"),
        ({"absent_below": 0.0, "found_from": 1.1}, "ambiguous"),
    ],
)
def test_bundle_thresholds_determine_status(open_model, record, boxes, values, status):
    scene = with_thresholds(open_model, **values).encode(record.image, boxes)
    # A count or an ordinal that the instances contradict rules out "found" at any threshold.
    phrases = [text for text, tree in TREES.items() if tree.count in (1, ALL) and tree.rank == 1]
    for match in scene.find_all(phrases):
        assert_well_formed(match, scene)
        assert match.status == status, match.phrase


def test_counted_plural_returns_up_to_count_boxes(model, record, boxes):
    scene = model.encode(record.image, boxes)
    assert len(scene.find("three kettles").boxes) == 3
    assert len(scene.find("the mug").boxes) == 1
    assert sorted(scene.find("three kettles", among=[0, 4]).indexes) == [0, 4]


def test_context_requires_a_relation_and_ignores_among(model, record, boxes):
    scene = model.encode(record.image, boxes)
    assert scene.find("the mug").context is None
    assert scene.find("the mug next to the star", among=[2]).context not in (None, boxes[2])


@pytest.mark.parametrize("count", [6, 80])
def test_given_boxes_are_all_ranked(model, record, count):
    for match in model.encode(record.image, make_random_boxes(count)).find_all(PHRASES):
        assert sorted(candidate.index for candidate in match.ranking) == list(range(count))


@pytest.mark.parametrize("phrase", PHRASES)
def test_find_is_invariant_to_box_order(model, record, boxes, phrase):
    assert_same(*(model.encode(record.image, item).find(phrase) for item in (boxes, boxes[::-1])))


def test_find_is_invariant_to_box_order_with_equal_labels(model, record):
    random_boxes = make_random_boxes(80)
    scenes = [
        model.encode(record.image, item, ["mug"] * 80)
        for item in (random_boxes, random_boxes[::-1])
    ]
    assert_same(*(scene.find("the mug") for scene in scenes))


@pytest.mark.parametrize("given", [True, False])
def test_find_is_invariant_to_batching_and_history(model, record, boxes, given):
    boxes = boxes if given else None
    fresh = Model(model.bundle, model.device).encode(record.image, boxes)
    alone = [fresh.find(phrase) for phrase in PHRASES]

    used = Model(model.bundle, model.device)
    scene, other = used.encode(record.image, boxes), used.encode(Image.radial_gradient("L"))
    other.find_all([*reversed(PHRASES), "a very long phrase about an unheard of contraption"])
    scene.find("the mug", among=[0])
    scene.describe([0])
    together = scene.find_all(PHRASES * 3)  # exceeds the batch size
    for one, again in zip(alone * 3, together, strict=True):
        assert_same(one, again)


def test_labeled_box_enters_shortlist(model, record):
    random_boxes = make_random_boxes(200)
    unlabeled = model.encode(record.image, random_boxes).find("the mug")
    considered = {c.index for c in unlabeled.ranking if c.probability}
    excluded = min(set(range(200)) - considered)
    labels = ["Coffee_Mug" if index == excluded else "plate" for index in range(200)]
    scene = model.encode(record.image, random_boxes, labels)
    assert scene.labels == labels
    assert excluded in {c.index for c in scene.find("the mug").ranking if c.probability}


EDGE_CASE_BOXES = {
    "one": [[10, 10, 90, 90]],
    "duplicates": [[10, 10, 90, 90]] * 3,
    "pixels": [[0, 0, 1, 1], [319, 319, 320, 320], [50, 50, 50.001, 50.001]],
    "past the edge": [[-500, -500, 900, 900], [319.9, -20, 5000, 0.1]],
    "a thousand": make_random_boxes(1000),
}


@pytest.mark.parametrize("name", EDGE_CASE_BOXES)
def test_edge_case_boxes_are_grounded_and_described(model, record, name):
    scene = model.encode(record.image, EDGE_CASE_BOXES[name])
    for match in scene.find_all(PHRASES[3:9:2]):
        assert_well_formed(match, scene)
        assert match.indexes
    (description,) = scene.describe([len(scene.boxes) - 1])
    assert description.text and description.box == scene.boxes[-1]
    assert 0 <= description.confidence <= 1


def test_duplicate_boxes_are_never_unambiguous(model, record):
    described = model.encode(record.image, EDGE_CASE_BOXES["duplicates"], ["mug"] * 3).describe()
    assert len(described) == 3 and not any(item.unambiguous for item in described)


def test_no_candidates_returns_absent(model, record, boxes):
    blank = Image.new("RGB", (320, 320), "white")
    for scene, among in (
        (model.encode(record.image, []), None),
        (model.encode(record.image, boxes), []),
        (model.encode(blank), None),
        (model.encode(blank, boxes), None),
    ):
        for match in scene.find_all(PHRASES, among):
            assert_well_formed(match, scene, among)
            assert (match.status, match.confidence) == ("absent", 0)
            assert scene.clarify(match) is None
        assert scene.describe(among) == scene.find_all([]) == []


@pytest.mark.parametrize("phrase", ["?!...", ",", "'", "🙂"])
def test_a_phrase_without_words_is_absent(model, record, boxes, phrase):
    match = model.encode(record.image, boxes).find(phrase)
    assert (match.status, match.confidence) == ("absent", 0)


@pytest.mark.parametrize("words", ["z", "the red mug next to ", "a ", "not left , ", "杯"])
def test_maximum_length_phrase_is_grounded(model, record, words):
    scene = model.encode(record.image)
    assert_well_formed(scene.find((words * 500)[:500]), scene)


@pytest.mark.parametrize("size", [(1, 2), (2000, 3), (17, 900)])
def test_extreme_image_sizes_are_supported(model, size):
    scene = model.encode(Image.linear_gradient("L").resize(size))
    for match in scene.find_all([*TREES]):
        assert_well_formed(match, scene)
    assert [item.index for item in scene.describe()] == scene.objects


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("given", [True, False])
def test_describe_covers_all_objects_in_each_style(model, record, boxes, style, given):
    scene = model.encode(record.image, boxes if given else None)
    described = scene.describe(style=style)
    assert described and [item.index for item in described] == scene.objects
    for item in described:
        assert item.text and item.box == scene.boxes[item.index] and 0 <= item.confidence <= 1
        assert style != "appearance" or POSITION_WORDS.isdisjoint(item.text.split())
        assert not item.unambiguous or scene.find(item.text).indexes == [item.index]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("rerank", [True, False])
def test_description_contains_label(model, record, boxes, style, rerank):
    # The speaker knows the first two, and has its own idea of what those boxes are.
    labels = ["circle", "star", "ace of spades", "zorblax", "zorblax"]
    scene = model.encode(record.image, boxes[:5], labels)
    for label, item in zip(labels, scene.describe(style=style, rerank=rerank), strict=True):
        assert f" {label} " in f" {item.text} "


@pytest.mark.parametrize("style", STYLES)
def test_describe_is_invariant_to_box_order(model, record, boxes, style):
    labels = [region.category for region in record.regions]
    forwards, backwards = (
        model.encode(record.image, boxes[::step], labels[::step]).describe(style=style)[::step]
        for step in (1, -1)
    )
    assert [item.text for item in forwards] == [item.text for item in backwards]


@pytest.mark.parametrize(
    "label", ["person", "woman", "child", "pedestrian", "construction worker", "people"]
)
def test_color_never_modifies_a_person_noun(model, record, boxes, label):
    scene = model.encode(record.image, boxes, [label] * len(boxes))
    texts = [item.text for style in STYLES for item in scene.describe(style=style)]
    # That of their clothes.
    assert any(word in BASIC_COLOR_BY_WORD for text in texts for word in text.split())
    for text in texts:
        assert BASIC_COLOR_BY_WORD.keys().isdisjoint(text.partition(label)[0].split()), text


def test_box_head_names_are_not_all_the_first_class(model, record):
    scene = model.build_scene(model.encode(record.image).features, None, "proposals")
    names = predict_box_names(scene.grounder.context, list(range(len(scene.boxes))))
    assert {name.noun for name in names.values()} != {
        scene.grounder.context.networks.class_names[0]
    }


def test_clarify_uses_the_noun_of_the_phrase(open_model, record, boxes):
    scene = with_thresholds(open_model, absent_below=0.0, found_from=1.1).encode(
        record.image, boxes
    )
    match = scene.find("the mug")
    ranking = [replace(c, probability=0.3 * (n < 3) + 0.001) for n, c in enumerate(match.ranking)]
    multiple = replace(match, ranking=ranking, ambiguity_reason="multiple_candidates")
    question = scene.clarify(multiple)

    assert {item.index for item in question.options} == {c.index for c in ranking[:3]}
    assert len({item.text for item in question.options}) == 3
    assert all("mug" in item.text and item.text in question.text for item in question.options)
    assert scene.clarify(replace(multiple, status="found")) is None
    assert scene.clarify(replace(multiple, ambiguity_reason="low_confidence")) is None
    assert scene.clarify(scene.find("three kettles")) is None
    assert asdict(scene.find("the mug")) == asdict(match)  # the noun did not stick as a label


@pytest.mark.parametrize("given", [True, False])
def test_heat_map_uses_the_matched_box(model, record, boxes, given):
    scene = model.encode(record.image, boxes if given else None)
    heat, last = scene.heat_map("the mug"), len(scene.boxes) - 1
    values = torch.tensor(heat.values)
    assert heat.box == scene.find("the mug").box and heat.context is None
    assert values.min() > 0 and values.max() <= 1 and values.std() > 0

    with_context = scene.heat_map("the mug", context=last)
    assert (
        with_context.context == scene.boxes[last] != with_context.box
        and with_context.values != heat.values
    )
    with pytest.raises(InputError, match="other than the context"):
        model.encode(record.image, boxes[:1]).heat_map("the mug", context=0)


def test_too_many_new_compounds_raise_limit_error(model, record, boxes, monkeypatch):
    """Each would cost a pass of a text tower."""
    words = [word for word in Vocabulary.open(model.bundle.directory).words if word.isalpha()]
    compounds = [f"{one} {other}" for one, other in product(words[:14], repeat=2)]
    monkeypatch.setattr(Parser, "parse", lambda _, texts: [Parse(Entity(t)) for t in texts])
    with pytest.raises(LimitError, match="new to this model"):
        model.encode(record.image, boxes).find_all(compounds)
