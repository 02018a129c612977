"""Beam search, batched over objects."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.modeling.text.sentence_encoder import State
from refexp.modeling.text.vocabulary import END

Step = Callable[[Tensor, State | None], tuple[Tensor, State]]
"""Maps last words (O, K) and state (O, K, W) to log-probabilities (O, K, words) and state."""


class Hypothesis(NamedTuple):
    ids: tuple[int, ...]
    log_prob: float  # mean over its words and END


def beam_search(
    step: Step, object_count: int, banned: Tensor, repeatable: Tensor, *, beam: int, max_words: int
) -> list[list[Hypothesis]]:
    """Return up to `beam` hypotheses for each object, lowest perplexity first.

    `banned` and `repeatable` (words,) mark words that never occur, and that may occur twice.
    Hypotheses are non-empty and have no repetition.
    """
    ids = banned.new_full((object_count, 1, 1), END, dtype=torch.long)  # (O, K, 1 + words so far)
    total = torch.zeros(object_count, 1, device=banned.device)
    is_end = torch.arange(len(banned), device=banned.device) == END
    state, finished_ids, finished_scores = None, [], []
    for length in range(max_words + 1):
        log_probs, state = step(ids[..., -1], state)
        blocked_mask = banned | _find_repetitions(ids, repeatable)
        blocked_mask = (
            ~is_end if length == max_words else torch.where(is_end, length == 0, blocked_mask)
        )
        scores_by_word = (
            total[..., None] + log_probs.masked_fill(blocked_mask, -torch.inf)
        ).flatten(1)
        total, flat_indexes = scores_by_word.topk(min(beam, scores_by_word.shape[1]))
        parent, word = (flat_indexes // len(banned))[..., None], flat_indexes % len(banned)
        ids = torch.cat([ids.take_along_dim(parent, 1), word[..., None]], dim=-1)
        state = (state[0].take_along_dim(parent, 1), state[1].take_along_dim(parent, 1))
        finished_ids.append(F.pad(ids[..., 1:], (0, max_words - length), value=END))
        finished_scores.append((total / (length + 1)).masked_fill(word != END, -torch.inf))
        total = total.masked_fill(word == END, -torch.inf)  # frees the beam slot

    scores = torch.cat(finished_scores, dim=1)
    scores, best = scores.topk(min(beam, scores.shape[1]))
    phrases = torch.cat(finished_ids, dim=1).take_along_dim(best[..., None], 1)
    return [
        [
            Hypothesis(tuple(sequence[: sequence.index(END)]), score)
            for sequence, score in zip(hypotheses, log_probs, strict=True)
            if score > -torch.inf
        ]
        for hypotheses, log_probs in zip(phrases.tolist(), scores.tolist(), strict=True)
    ]


def _find_repetitions(ids: Tensor, repeatable: Tensor) -> Tensor:
    """Return a mask (O, K, words) of words already in `ids`.

    A `repeatable` word is masked only if it is one of the last two or would repeat a bigram.
    """
    followed_last = ids[..., 1:].masked_fill(ids[..., :-1] != ids[..., -1:], END)
    repeats = torch.cat([ids.masked_fill(repeatable[ids], END), ids[..., -2:], followed_last], -1)
    return repeatable.new_zeros(*ids.shape[:2], len(repeatable)).scatter(-1, repeats, True)
