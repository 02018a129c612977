"""The papers' layers against their formulas, written out one region at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from refexp.modeling.mil.network import ContextModel
from refexp.modeling.regions.paper_visual import BlockEncoder, initialize_from_fc8
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.structures.regions import Regions
from tests.modeling import toys
from tests.modeling.test_networks import run_reference_lstm


@pytest.fixture(autouse=True)
def seeded_and_frozen():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def normalize_vector(vector):
    return vector / max(np.linalg.norm(vector), 1e-12)


def test_block_encoder_matches_formula():
    encoder, regions = BlockEncoder(toys.PAPER).eval(), toys.sample_regions(9)
    fc8 = torch.nn.Linear(toys.PAPER.dimensions, 1000)
    initialize_from_fc8(encoder, fc8.state_dict())
    fc7 = regions.views[0, :, 0]
    boxes = regions.boxes[0].numpy()
    categories = regions.categories[0].argmax(1)
    centers, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]

    for i, actual in enumerate(encoder(regions)[0]):
        others = [j for j in range(9) if j != i and categories[j] == categories[i]]
        others = sorted(others, key=lambda j: np.linalg.norm(centers[j] - centers[i]))[:5]
        difference = sum((fc7[j] - fc7[i] for j in others), 0 * fc7[i]) / max(1, len(others))
        neighbor_boxes = np.zeros((5, 5))
        for slot, j in enumerate(others):
            corners = (boxes[j].reshape(2, 2) - centers[i]) / sizes[i]
            neighbor_boxes[slot] = [*corners.flat, sizes[j].prod() / sizes[i].prod()]
        object_scores, image_scores, compared = (
            fc8(x).numpy() for x in (fc7[i], regions.image_vector[0], difference)
        )
        blocks = [
            object_scores,
            image_scores,
            np.array([*boxes[i], sizes[i].prod()]),
            compared,
            neighbor_boxes.flatten(),
        ]
        vector = torch.tensor(
            20 * np.concatenate([normalize_vector(block) for block in blocks])
        ).float()
        assert len(vector) == 3030
        assert_close(actual, encoder.fuse(vector), atol=1e-4, rtol=0)


def test_cosine_listener_uses_last_word_state():
    joint = SpeakerListener(toys.PAPER, toys.build_vocabulary()).eval()
    regions = toys.sample_regions(4)
    phrases = toys.encode_phrases()
    listener = joint.listener
    encoded = joint.encode_regions(regions)

    scores = joint.run_listener(encoded, phrases).score

    for row, sentence in enumerate(toys.SENTENCES):
        words = joint.embedding.table()[phrases.ids[row, : len(sentence)]]
        last = listener.sentence.norm(run_reference_lstm(listener.sentence.lstm, words)[-1:])
        vectors = listener.phrase_head(last), listener.region_head(encoded.visual[0])
        assert_close(scores[row], 10 * torch.cosine_similarity(*vectors))


def test_context_pair_projection_matches_formula():
    mil, regions = ContextModel(toys.PAPER, toys.build_vocabulary()).eval(), toys.sample_regions(2)
    x0, y0, x1, y1 = regions.boxes[0, 1].tolist()
    box = torch.tensor([x0, y0, x1, y1, (x1 - x0) * (y1 - y0)])
    fc7 = regions.views[0, 1, 0], regions.image_vector[0]
    region, image = (0.025 * mil.visual.fc8(x) - 0.25 for x in fc7)
    pair = torch.cat([region, box - 0.5, image, torch.tensor([0, 0, 1, 1, 1]) - 0.5])

    projected = mil.project(regions)

    weights = torch.cat(mil.role_gates[1].weight.chunk(2), dim=1)
    assert_close(projected.as_region[0, 1] + projected.as_context[0, 2], weights @ pair)


def test_reward_batch_norm_spans_positive_and_negative_pairs():
    reward = RewardModel(toys.PAPER, toys.build_vocabulary()).eval()
    regions = toys.sample_regions(2)
    reward.classifier[0].train()
    groups = [(toys.encode_phrases(), torch.full((4, 1), region)) for region in (0, 1)]
    both = (toys.encode_phrases(), torch.tensor([[0, 1]] * 4))
    assert_close(reward(regions, *groups), reward(regions, both))


def test_padding_and_single_row_batches_preserve_scores():
    joint = SpeakerListener(toys.PAPER, toys.build_vocabulary()).eval()
    images = [toys.sample_regions(n) for n in (5, 1)]
    together = joint.run_listener(
        joint.encode_regions(Regions.stack(images)), toys.encode_phrases([["red"]], [1])
    ).score
    assert_close(
        together[:, :1],
        joint.run_listener(joint.encode_regions(images[1]), toys.encode_phrases([["red"]])).score,
    )
    assert together[:, 1:].isneginf().all()
    assert (
        joint.train()
        .run_listener(joint.encode_regions(images[1]), toys.encode_phrases([["red"]]))
        .score.isfinite()
    )


@pytest.mark.parametrize("appearance", [True, False])
def test_appearance_flag_controls_use_of_views(appearance):
    config = toys.PAPER.model_copy(update={"appearance": appearance})
    joint = SpeakerListener(config, toys.build_vocabulary()).eval()
    regions = toys.sample_regions(3)
    other = toys.sample_regions(3)
    repainted = replace(regions, views=other.views, image_vector=other.image_vector)
    assert (
        torch.equal(joint.encode_regions(regions).visual, joint.encode_regions(repainted).visual)
        != appearance
    )
