"""Training labels: targets, categories, negatives, and records without images."""

from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from refexp.config.training import JointConfig
from refexp.config.vision import VocabularyConfig
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.records import Phrase, Record, Region
from refexp.training.annotations import Annotations
from refexp.training.examples import Example, Examples
from refexp.training.joint import JointObjective
from refexp.training.negatives import sample_triplets
from refexp.training.queries import build_human_queries
from refexp.training.vocabulary import fit_vocabulary
from tests.modeling import toys


def build_example(categories, *phrases):
    regions = tuple(Region((9 * i, 0, 9 * i + 8, 8), name) for i, name in enumerate(categories))
    record = Record("id", None, 2000, 9, "train", regions, tuple(Phrase(*p) for p in phrases))
    return Example(record, toys.sample_regions(len(regions)), torch.eye(len(regions)))


def test_multi_target_phrase_trains_only_listener():
    image = build_example(
        ["cup", "dog", "cup", "cat", "dog"], ("both cups", (0, 2)), ("pets", (1, 3))
    )
    cups, pets = build_human_queries(image)
    assert cups.target_probs.tolist() == [0.5, 0, 0.5, 0, 0] and cups.category.tolist() == [
        1,
        0,
        1,
        0,
        0,
    ]
    assert pets.target_probs.tolist() == [0, 0.5, 0, 0.5, 0] and pets.category.tolist() == [
        0,
        1,
        0,
        1,
        1,
    ]
    assert not cups.trains_speaker and not pets.trains_speaker


def test_phrase_without_target_has_no_category_labels():
    (query,) = build_human_queries(build_example(["cup", "cup", "dog"], ("the red cup", ())))
    assert not query.target_probs.any() and query.category.tolist() == [-1, -1, -1]


def test_subsample_keeps_every_target():
    targets = tuple(range(100, 150))
    subsampled = build_example(["cup"] * 150, ("the cups on the right", targets)).subsample(
        Random(0)
    )
    assert subsampled.regions.count == 100 and subsampled.overlap[:, targets].sum() == len(targets)


@given(st.integers(0, 999))
def test_negatives_never_match_target(seed):
    busy = build_example(["cup", "cup", "dog"], ("left", (0,)), ("left cup", (0,)), ("red", (2,)))
    lone = build_example(["cup"], ("cup", (0,)))
    vocabulary = toys.build_vocabulary()
    triplets = sample_triplets(
        [build_human_queries(e) for e in (busy, lone)], vocabulary, Random(seed)
    )
    wrong = [vocabulary.output_words[first] for first in triplets.wrong_phrases.ids[:, 0]]

    assert triplets.regions[:, 0].tolist() == [0, 0, 2, 0]
    assert (triplets.regions[:3, 0] != triplets.regions[:3, 1]).all() and triplets.mask[:3].all()
    assert wrong[:3] == ["red", "red", "left"]
    assert triplets.mask[3].tolist() == [False, wrong[3] != "cup"]


def test_half_of_negative_objects_share_target_category():
    queries = build_human_queries(
        build_example(["cup", "cup", *["dog"] * 8], *[("cup", (0,))] * 400)
    )
    wrong = sample_triplets([queries], toys.build_vocabulary(), Random(0)).regions[:, 1]
    assert (wrong == 1).float().mean().item() == pytest.approx(0.5, abs=0.08)


def test_annotations_without_images_do_not_train_appearance(tiny_run):
    examples = Examples(tiny_run / "dataset", tiny_run / "vocabulary", tiny_run / "candidates")
    examples.annotations = [replace(record, image=None) for record in examples.val]
    sampled, _ = Annotations(examples).sample(2, Random(0))
    assert not any(e.regions.views.any() for e in sampled)
    assert all(0 < e.regions.categories.max() <= 1 for e in sampled)

    config = examples.network_config(16, comparison=True)
    joint, reward = (
        network(config, examples.vocabulary) for network in (SpeakerListener, RewardModel)
    )
    objective = JointObjective(joint, reward, examples, JointConfig(annotation_images=4))
    losses = objective.compute_losses(objective.build_batch([0, 1], Random(0)))
    sum(losses[f"annotation_{term}"] for term in ("listener", "presence", "likelihood")).backward()

    assert joint.visual.location[0].weight.grad.any() and joint.embedding.learned.weight.grad.any()
    assert not joint.visual.appearance.weight.grad.any()


@pytest.mark.parametrize(
    ("min_count", "filler", "output_words"),
    [
        (None, 0, {"once", "twice"}),
        (2, 0, {"twice"}),
        (None, 2000, set()),
        (1, 2000, {"once", "twice"}),
    ],
)
def test_min_count_applies_at_any_dataset_size(tmp_path, min_count, filler, output_words):
    phrases = [("once twice", (0,)), ("twice", (0,)), *[("cup", (0,))] * filler]
    record = replace(build_example(["cup"], *phrases).record, image=tmp_path)
    config = VocabularyConfig(text_tower=None, min_count=min_count)
    assert {"once", "twice"}.intersection(
        fit_vocabulary(config, [record], None).output_words
    ) == output_words
