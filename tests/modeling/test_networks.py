import pytest
import torch
from torch.testing import assert_close

from refexp.errors import InputError
from refexp.modeling.mil.network import ContextModel
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.modeling.text.decoder import compute_token_log_probs
from refexp.modeling.text.vocabulary import END
from refexp.structures.regions import Regions
from tests.modeling import toys


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def run_reference_lstm(module, inputs, extra_gates=0):
    """PyTorch's own LSTM with our weights, on one unpadded sentence."""
    lstm = torch.nn.LSTM(inputs.shape[1], module.recurrent_gates.in_features).requires_grad_(False)
    lstm.weight_ih_l0.copy_(module.input_gates.weight)
    lstm.weight_hh_l0.copy_(module.recurrent_gates.weight)
    lstm.bias_ih_l0.copy_(module.input_gates.bias + extra_gates)
    lstm.bias_hh_l0.zero_()
    return lstm(inputs)[0]


@torch.no_grad()
def test_packed_lstms_match_torch_lstm():
    joint = SpeakerListener(toys.CONFIG, toys.build_vocabulary()).eval()
    phrases = toys.encode_phrases()
    condition = joint.build_condition(joint.encode_regions(toys.sample_regions(4)))
    encoder = joint.listener.sentence
    decoder = joint.speaker.decoder
    table = joint.embedding.table()

    states, _ = encoder(joint.embedding(phrases), phrases)
    log_probs = joint.run_speaker(condition, phrases, torch.arange(4)[:, None])

    for row, length in enumerate(phrases.lengths):
        ids = phrases.ids[row, :length]
        forward_states = run_reference_lstm(encoder.forward_lstm, table[ids])
        backward_states = run_reference_lstm(encoder.backward_lstm, table[ids].flip(0)).flip(0)
        assert_close(states[row, :length], torch.cat([forward_states, backward_states], dim=1))
        hidden = run_reference_lstm(
            decoder.lstm, table[[END, *ids[:-1].tolist()]], condition.gates[0, row]
        )
        logits = (
            decoder.output(hidden)
            + 10 * decoder.lexical_gate(hidden) * condition.lexical[0][0, row]
        )
        assert_close(log_probs[row, :length, 0], logits.log_softmax(-1)[range(length), ids])
        assert not log_probs[row, length:].any()


def test_scores_are_independent_of_batch():
    vocabulary, images = toys.build_vocabulary(), [toys.sample_regions(7), toys.sample_regions(3)]
    joint = SpeakerListener(toys.CONFIG, vocabulary).eval()
    reward = RewardModel(toys.CONFIG, vocabulary).eval()
    mil = ContextModel(toys.CONFIG.model_copy(update={"comparison": False}), vocabulary).eval()

    def scores(regions, phrases):
        chosen = torch.arange(3).expand(len(phrases.ids), -1)
        logits = mil(mil.project(regions), phrases, chosen, torch.full_like(chosen, regions.count))
        output = joint.run_listener(joint.encode_regions(regions), phrases)
        both = reward(regions, (phrases, chosen)), compute_token_log_probs(logits, phrases).sum(1)
        return torch.stack([output.score[:, :3], output.presence[:, :3], *both])

    together = scores(Regions.stack(images), toys.encode_phrases(images=[0, 0, 1, 0]))
    alone = scores(images[1], toys.encode_phrases(toys.SENTENCES[2:3]))

    assert_close(together[:, 2], alone[:, 0], atol=1e-4, rtol=1e-4)


def test_speaker_loss_reaches_listener_and_word_embedding():
    joint = SpeakerListener(toys.CONFIG, toys.build_vocabulary())
    condition = joint.build_condition(joint.encode_regions(toys.sample_regions(4)))
    joint.run_speaker(condition, toys.encode_phrases(), torch.zeros(4, 1).long()).sum().backward()
    assert joint.listener.region_head[0].weight.grad.any()
    assert joint.embedding.learned.weight.grad.any()


def test_warm_start_with_new_words_preserves_scores(tmp_path):
    SpeakerListener(toys.CONFIG, toys.build_vocabulary()).save(tmp_path)
    parent = SpeakerListener.open(tmp_path, toys.build_vocabulary())
    child = SpeakerListener(
        toys.CONFIG, toys.build_vocabulary(("cup", "left", "red", "bolt"))
    ).eval()
    regions = toys.sample_regions(5)

    child.warm_start_from(parent)

    assert_close(
        *(
            j.run_listener(j.encode_regions(regions), toys.encode_phrases()).score
            for j in (parent, child)
        )
    )
    with pytest.raises(InputError, match="width=16"):
        SpeakerListener(
            toys.CONFIG.model_copy(update={"width": 24}), toys.build_vocabulary()
        ).warm_start_from(parent)
