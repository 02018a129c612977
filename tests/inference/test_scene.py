"""Invariants of any model that do not depend on its accuracy."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import refexp
from refexp import limits
from refexp.data.dataset import open_dataset
from refexp.images import open_image
from refexp.inference.ensemble import EnsembleNetworks


@pytest.fixture(scope="module")
def record(tiny_run):
    return open_dataset(tiny_run / "dataset").split("test")[0]


@pytest.fixture(scope="module")
def boxes(record):
    return [list(region.box) for region in record.regions]


@pytest.fixture(scope="module")
def scene(tiny_model, record, boxes):
    return tiny_model.encode(record.image, boxes)


@settings(max_examples=8)
@given(seed=st.integers(0, 1000))
def test_results_are_invariant_to_box_order(tiny_model, record, boxes, scene, seed):
    shuffled = random.Random(seed).sample(boxes, len(boxes))
    other = tiny_model.encode(record.image, shuffled)
    text = record.phrases[seed % len(record.phrases)].text

    first, second = scene.find(text), other.find(text)

    assert other.boxes == shuffled
    assert [c.box for c in first.ranking] == [c.box for c in second.ranking]
    assert all(shuffled[c.index] == c.box for c in second.ranking)
    assert (first.status, first.context) == (second.status, second.context)
    described = [sorted((d.box, d.text) for d in s.describe()) for s in (scene, other)]
    assert described[0] == described[1]


@given(st.text(min_size=1, max_size=60).filter(str.strip))
def test_arbitrary_text_returns_a_consistent_match(scene, text):
    match = scene.find(text)
    probabilities = [candidate.probability for candidate in match.ranking]

    assert probabilities == sorted(probabilities, reverse=True) and sum(
        probabilities
    ) == pytest.approx(1, abs=1e-4)
    assert 0 <= match.confidence <= 1
    assert match.box == (None if match.status == "absent" else match.ranking[0].box)


def test_find_all_matches_find(scene, record):
    texts = [phrase.text for phrase in record.phrases] * 20 + ["new words " * 49]
    for together in scene.find_all(texts)[-10:]:
        alone = scene.find(together.phrase)
        assert (together.status, together.index) == (alone.status, alone.index)
        assert together.confidence == pytest.approx(alone.confidence, abs=1e-4)


def test_module_scores_argmax_matches_find(scene, record):
    texts = [phrase.text for phrase in record.phrases]
    best = scene.compute_module_scores(texts)["ensemble"].argmax(1).tolist()
    assert best == [match.ranking[0].index for match in scene.find_all(texts)]


def test_describe_preserves_target_order(scene, boxes):
    assert [(d.index, d.box) for d in scene.describe([2, 0])] == [(2, boxes[2]), (0, boxes[0])]
    assert scene.describe([]) == []


@pytest.mark.parametrize("targets", [[99], [-1], [1.5], [True], "0", 3])
def test_describe_rejects_invalid_targets(scene, targets):
    with pytest.raises(refexp.InputError, match="target"):
        scene.describe(targets)


@pytest.mark.parametrize(
    ("phrases", "cause"),
    [
        (["a", " "], "phrase 1 is empty"),
        ([None], "text"),
        (["a" * 501], "500"),
        (["a"] * 257, "256"),
    ],
)
def test_find_all_rejects_invalid_phrases(scene, phrases, cause):
    with pytest.raises(refexp.InputError, match=cause):
        scene.find_all(phrases)


def test_load_rejects_unavailable_candidate_source(tiny_run):
    with pytest.raises(refexp.InputError, match="come from proposals"):
        refexp.load(tiny_run / "bundle", candidates="detector")


def test_unseen_word_vectors_are_independent_of_history(tiny_run):
    words = [a + b + c for a in "xz" for b in "aeiou" for c in "bdgkmpt"]
    together, alone = (EnsembleNetworks(tiny_run / "bundle", torch.device("cpu")) for _ in range(2))
    together.encode([words])
    for word in words:
        assert torch.equal(together.encode([[word]]).vectors, alone.encode([[word]]).vectors)


def test_unseen_words_affect_ranking_and_are_limited(scene):
    new = [a + b + c for a in "qxz" for b in "aeiou" for c in "bdgklmnpt"]
    first, second = (scene.find(" ".join(["circle", *words])) for words in (new[:9], new[9:18]))
    assert first.ranking != second.ranking
    with pytest.raises(refexp.InputError, match=f"limit of {limits.NEW_WORDS}"):
        scene.find_all(new[: limits.NEW_WORDS + 1])


@settings(max_examples=15)
@given(data=st.data())
def test_among_restricts_ranking(scene, record, boxes, data):
    among = data.draw(st.lists(st.sampled_from(range(len(boxes)))))
    match = scene.find(record.phrases[0].text, among)

    assert sorted(candidate.index for candidate in match.ranking) == sorted(set(among))
    assert sum(c.probability for c in match.ranking) == pytest.approx(1 if among else 0, abs=1e-4)
    assert set(match.indexes) <= set(among) and 0 <= match.confidence <= 1


def test_boxes_outside_among_remain_context(tiny_model, scene, record, boxes):
    text = record.phrases[0].text
    assert scene.find(text, among=np.arange(len(boxes))) == scene.find(text)
    alone = tiny_model.encode(record.image, boxes[:2]).find(text)
    assert scene.find(text, among=[0, 1]).ranking != alone.ranking


@pytest.mark.parametrize("among", [[99], [-1], [0.5], np.array([True]), torch.tensor([True]), 2])
def test_find_rejects_invalid_among(scene, among):
    with pytest.raises(refexp.InputError, match="among"):
        scene.find("circle", among)


def test_category_label_overrides_prediction(tiny_model, record, boxes):
    scene = tiny_model.encode(record.image, boxes[:3], labels=["Circle", None, "zork"])
    unlabeled = tiny_model.encode(record.image, boxes[:3])
    labeled, guessed = (
        s.grounder.ensemble_grounder.encode(range(3)).categories[0] for s in (scene, unlabeled)
    )

    assert (scene.labels, unlabeled.labels) == (["Circle", None, "zork"], [None] * 3)
    assert (
        labeled[0, scene.grounder.ensemble_grounder.modules.vocabulary.categories.index("circle")]
        == 1
    )
    assert guessed[0].max() < 1 and torch.equal(labeled[1:], guessed[1:])


@pytest.mark.parametrize(
    ("count", "labels", "cause"),
    [
        (2, ["a"], "1 labels for 2 boxes"),
        (2, "ab", "must be a list"),
        (2, {"a", "b"}, "must be a list"),
        (2, ["a", 3], "label 1 must be text"),
        (0, ["a"], "need boxes"),
    ],
)
def test_encode_rejects_invalid_labels(tiny_model, record, boxes, count, labels, cause):
    with pytest.raises(refexp.InputError, match=cause):
        tiny_model.encode(record.image, boxes[:count] or None, labels)


def test_scene_retains_source_image(tiny_model, scene, record):
    assert scene.image == open_image(record.image)
    assert tiny_model.build_scene(scene.features, None).image is None


def test_encode_all_is_lazy_and_ordered_with_a_reused_buffer(tiny_model, tiny_run):
    images = [record.image for record in open_dataset(tiny_run / "dataset").split("test")[:4]]
    buffer, consumed = np.array(open_image(images[0])), []

    def generate_frames():
        for image in images:
            buffer[:] = open_image(image)
            consumed.append(image)
            yield buffer
        yield b"not an image"

    scenes = tiny_model.encode_all(generate_frames())
    for number, image in enumerate(images):
        assert next(scenes).boxes == tiny_model.encode(image).boxes
        assert len(consumed) <= number + 2
    with pytest.raises(refexp.InputError):
        next(scenes)
    for one in (images[0], str(images[0]), buffer):
        with pytest.raises(refexp.InputError, match="use encode for one"):
            tiny_model.encode_all(one)
