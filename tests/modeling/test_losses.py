"""Each loss against its equation, written out one number at a time."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from refexp.config.training import MilConfig
from refexp.modeling.mil.losses import compute_context_loss
from refexp.modeling.mil.network import pool_contexts
from refexp.modeling.speaker_listener import losses as joint_losses
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.text.decoder import compute_mean_log_prob, compute_token_log_probs
from refexp.modeling.text.vocabulary import UNKNOWN
from tests.modeling import toys

seeds = st.integers(0, 10_000)
WORDS = 5
TRUE_WORDS = [[4, 0], [3, 4, UNKNOWN, 2, 0], [2, 3, 0], [2, 2, 4, 0]]  # toys.SENTENCES, then END


def log_p(logits, word):
    return logits[word] - math.log(sum(math.exp(value) for value in logits))


def mean(values):
    values = list(values)
    return sum(values) / len(values) if values else 0.0


def sample_logits(pairs):
    """As nested lists [phrase][step][pair][word], and packed as the decoder gives them."""
    logits = 2 * torch.randn(4, 5, pairs, WORDS)
    return logits.tolist(), toys.encode_phrases().packing.pack(logits)


@given(seeds)
def test_likelihood_and_speaker_hinge_match_equations(seed):
    torch.manual_seed(seed)
    phrases, (logits, packed), mask = toys.encode_phrases(), sample_logits(2), torch.rand(4) < 0.7
    literal = [
        [[log_p(logits[p][t][pair], word) for t, word in enumerate(words)] for pair in (0, 1)]
        for p, words in enumerate(TRUE_WORDS)
    ]
    likelihood = -mean(value for true, _ in literal for value in true)
    hinge = mean(
        max(0, 1 + mean(wrong) - mean(true)) for true, wrong in itertools.compress(literal, mask)
    )

    log_probs = compute_token_log_probs(packed, phrases)
    true, wrong = compute_mean_log_prob(log_probs, phrases).T

    assert joint_losses.likelihood_loss(log_probs[..., 0], phrases.lengths) == pytest.approx(
        likelihood, abs=1e-5
    )
    assert joint_losses.hinge_loss(
        true, wrong, mask, margin=joint_losses.SPEAKER_MARGIN
    ) == pytest.approx(hinge, abs=1e-5)


def test_listener_hinge_matches_manual_values():
    true, wrong = torch.tensor([0.5, 0.5, 0.5, 0.0]), torch.tensor([0.3, 0.45, 0.7, 9.0])
    mask = torch.tensor([True, True, True, False])
    loss = joint_losses.hinge_loss(true, wrong, mask, margin=joint_losses.LISTENER_MARGIN)
    assert loss == pytest.approx((0 + 0.05 + 0.3) / 3)


@given(seeds)
def test_listener_cross_entropy_and_presence_match_equations(seed):
    torch.manual_seed(seed)
    rows = [torch.randn(count).tolist() for count in (3, 2, 3)]
    score = torch.tensor([row + [-math.inf] * (3 - len(row)) for row in rows])
    fit = torch.tensor([[0.25, 0, 0.75], [0, 1, 0], [0, 0, 0]])
    category = [[1, -1, 0], [-1, -1, -1], [0, 0, 0]]

    def compute_bce(logit, label):
        return math.log(1 + math.exp(-logit if label else logit))

    softmax = -(0.25 * log_p(rows[0], 0) + 0.75 * log_p(rows[0], 2) + log_p(rows[1], 1)) / 2
    each = [
        compute_bce(rows[0][0], 1),
        compute_bce(rows[0][2], 0),
        *(compute_bce(x, 0) for x in rows[2]),
    ]
    image_losses = [compute_bce(max(rows[0][0], rows[0][2]), 1), compute_bce(max(rows[2]), 0)]

    assert joint_losses.region_cross_entropy(score, fit) == pytest.approx(softmax, abs=1e-5)
    presence = joint_losses.presence_loss(score, torch.tensor(category).float())
    assert presence == pytest.approx(mean(each) + mean(image_losses) / 2, abs=1e-5)


@pytest.mark.parametrize("objective", ["likelihood", "max_margin", "negative_bag", "both_bags"])
@pytest.mark.parametrize("unit", ["word", "sentence"])
@given(seed=seeds)
def test_context_losses_match_equations(objective, unit, seed):
    torch.manual_seed(seed)
    (positive, swapped, negative), packed = zip(*(sample_logits(n) for n in (3, 3, 2)), strict=True)
    mask = torch.rand(4, 2) < 0.6

    def prefix(p, k, length):
        steps = enumerate(TRUE_WORDS[p][:length])
        return math.exp(sum(log_p(positive[p][t][k], word) for t, word in steps))

    def chosen_pair(p, t, word):
        if unit == "sentence":
            return positive[p][t][max(range(3), key=lambda k: prefix(p, k, None))]
        return max(positive[p][t], key=lambda logits: logits[word])

    def latent(p, t, word):
        if objective in ("likelihood", "max_margin"):
            return log_p(positive[p][t][-1], word)
        if unit == "sentence":
            before, after = (mean(prefix(p, k, n) for k in range(3)) for n in (t, t + 1))
            return math.log(after / before)
        return log_p([max(column) for column in zip(*positive[p][t], strict=True)], word)

    def term(bag, exists=None):
        total = 0.0
        for p, words in enumerate(TRUE_WORDS):
            for t, word in enumerate(words):
                pairs = [z for k, z in enumerate(bag[p][t]) if exists is None or exists[p, k]]
                chosen = chosen_pair(p, t, word) if bag is positive else None
                star = latent(p, t, word)
                total += -star + mean(
                    0 if z is chosen else max(0, 0.1 - star + log_p(z, word)) for z in pairs
                )
        return total / (4 * 10)

    expected = {
        "likelihood": -mean(
            latent(p, t, w) for p, ws in enumerate(TRUE_WORDS) for t, w in enumerate(ws)
        ),
        "max_margin": term(negative, mask),
        "negative_bag": term(swapped) + term(negative, mask),
        "both_bags": term(swapped) + term(negative, mask) + 2 * term(positive),
    }[objective]

    actual = compute_context_loss(
        MilConfig(objective=objective, latent=unit), *packed, mask, toys.encode_phrases()
    )

    assert actual == pytest.approx(expected, abs=1e-4)


@given(seeds)
def test_context_poolings_match_equations(seed):
    torch.manual_seed(seed)
    scores, mask = -3 * torch.rand(4) - 0.01, torch.tensor([True, True, False, True])
    q = [math.exp(score) for score in scores[mask]]

    noisy_or = 1 - torch.exp(-pool_contexts(scores, mask, "noisy_or").exp())

    assert noisy_or == pytest.approx(1 - math.prod(1 - value for value in q), abs=1e-5)
    assert pool_contexts(scores, mask, "max").exp() == pytest.approx(max(q))
    assert pool_contexts(scores, mask, "image").exp() == pytest.approx(q[0])


def test_reinforce_gradient_matches_exact_expected_reward():
    torch.manual_seed(0)
    vocabulary, samples, longest = toys.build_vocabulary(), 60_000, 2
    joint = SpeakerListener(toys.CONFIG, vocabulary).eval()
    condition = joint.build_condition(joint.encode_regions(toys.sample_regions(1)))
    watched = [joint.speaker.decoder.output.bias, joint.speaker.decoder.lstm.recurrent_gates.weight]
    rewards = torch.rand(WORDS, WORDS)  # by a phrase's first two ids

    all_sentences = [
        s
        for n in range(longest + 1)
        for s in itertools.product(vocabulary.output_words[1:], repeat=n)
    ]
    phrases = toys.encode_phrases(all_sentences)
    log_likelihoods = joint.run_speaker(
        condition, phrases, torch.zeros(len(all_sentences), 1).long()
    )
    # After the last word, END is certain.
    probabilities = log_likelihoods[:, :longest, 0].sum(1).exp()
    expected = probabilities @ rewards[phrases.ids[:, 0], phrases.ids[:, 1]]
    exact = torch.autograd.grad(expected, watched, retain_graph=True)

    image = torch.zeros(samples).long()
    drawn, log_probs = joint.speaker.sample(condition[0][image], joint.embedding, image, longest)
    reward = rewards[drawn.ids[:, 0], drawn.ids[:, 1]]
    loss = joint_losses.reinforce_loss(log_probs, drawn.lengths, reward, joint.baseline)
    *estimates, baseline = torch.autograd.grad(loss, [*watched, joint.baseline])

    assert probabilities.sum().item() == pytest.approx(1, abs=1e-5)
    for estimate, truth in zip(estimates, exact, strict=True):
        per_phrase = -estimate * drawn.lengths.float().mean()  # the loss is per token
        assert (per_phrase - truth).norm() < 0.12 * truth.norm()
    assert baseline.item() == pytest.approx(2 * (0.5 - expected.item()), abs=0.01)
