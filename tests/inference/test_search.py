"""Beam search against exhaustive search, and reranking against brute force."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from refexp.inference.generation.beam_search import beam_search
from refexp.inference.generation.rerank import assign_phrases

WORDS, MAX_WORDS = 5, 5
BANNED = torch.tensor([False, True, False, False, False])
REPEATABLE = torch.tensor([False, False, True, True, False])


def make_trigram_model(seed):
    """Log-probabilities by object and the two words before; the older word is the state."""
    torch.manual_seed(seed)
    table = (2 * torch.randn(2, WORDS, WORDS, WORDS)).log_softmax(-1)

    def step(words, state):
        older = torch.zeros_like(words) if state is None else state[0][..., 0]
        return table[torch.arange(2)[:, None], older, words], (words[..., None],) * 2

    return table.tolist(), step


def has_repetition(ids):
    pairs = list(itertools.pairwise(ids))
    if ids.count(4) > 1:
        return True
    return len(set(pairs)) < len(pairs) or any(w in ids[i + 1 : i + 3] for i, w in enumerate(ids))


@given(st.integers(0, 10_000))
def test_wide_beam_matches_exhaustive_search(seed):
    tables, step = make_trigram_model(seed)

    beams = beam_search(step, 2, BANNED, REPEATABLE, beam=60, max_words=MAX_WORDS)

    sequences = [
        ids for n in range(1, MAX_WORDS + 1) for ids in itertools.product((2, 3, 4), repeat=n)
    ]
    for table, beam in zip(tables, beams, strict=True):
        expected = {}
        for ids in itertools.filterfalse(has_repetition, sequences):
            padded = (0, 0, *ids, 0)
            steps = [
                table[a][b][c] for a, b, c in zip(padded, padded[1:], padded[2:], strict=False)
            ]
            expected[ids] = sum(steps) / len(steps)
        assert dict(beam) == pytest.approx(expected, abs=1e-5)
        assert [h.log_prob for h in beam] == sorted((h.log_prob for h in beam), reverse=True)


@given(st.integers(0, 10_000))
def test_beam_size_one_is_greedy(seed):
    tables, step = make_trigram_model(seed)

    beams = beam_search(step, 2, BANNED, REPEATABLE, beam=1, max_words=MAX_WORDS)

    for table, (hypothesis,) in zip(tables, beams, strict=True):
        ids = ()
        while len(ids) < MAX_WORDS:
            older, last = (0, 0, *ids)[-2:]
            allowed = [w for w in (2, 3, 4) if not has_repetition((*ids, w))] + [0] * bool(ids)
            if not (word := max(allowed, key=table[older][last].__getitem__)):
                break
            ids += (word,)
        assert hypothesis.ids == ids


options = st.dictionaries(st.sampled_from("abcd"), st.floats(-6, 20), min_size=1)


@given(st.lists(options, min_size=1, max_size=5), st.sampled_from([0.0, 0.7, 10.0]))
def test_assign_phrases_minimizes_energy(costs, duplicate):
    def compute_energy(choice):
        duplicate_count = sum(a == b for a, b in itertools.permutations(choice, 2))
        return (
            sum(object_costs[c] for object_costs, c in zip(costs, choice, strict=True))
            + duplicate * duplicate_count
        )

    lowest = min(map(compute_energy, itertools.product(*costs)))

    assert compute_energy(assign_phrases(costs, duplicate_penalty=duplicate)) == pytest.approx(
        lowest, abs=1e-9
    )
