"""Speaker decoding with listener reranking."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from refexp.inference.ensemble import Ensemble, Sentence
from refexp.inference.generation.beam_search import Hypothesis, beam_search
from refexp.inference.generation.rerank import assign_phrases
from refexp.language.en.rendering import POSITION_WORDS
from refexp.modeling.speaker_listener.listener import COSINE_SCALE
from refexp.modeling.text.sentence_encoder import State
from refexp.modeling.text.vocabulary import END, UNKNOWN
from refexp.results import STYLES, Style

_OBJECT_BATCH_SIZE = 64


def generate_sentences(
    ensemble: Ensemble, targets: Sequence[int], style: Style, *, reranked: bool
) -> list[Sentence]:
    """Generate one sentence per target. Unless `reranked`, decoding is greedy as in the paper."""
    costs = propose_sentences(ensemble, targets, style, reranked=reranked)
    return list(assign_phrases(costs, duplicate_penalty=ensemble.decoding.rerank_duplicate))


def propose_sentences(
    ensemble: Ensemble, targets: Sequence[int], style: Style, *, reranked: bool
) -> list[dict[tuple[str, ...], float]]:
    """Return each target's candidate sentences with their unary costs in Eq. 7."""
    output_words, decoding = ensemble.modules.vocabulary.output_words, ensemble.decoding
    beams = []
    for start in range(0, len(targets), _OBJECT_BATCH_SIZE):
        batch = targets[start : start + _OBJECT_BATCH_SIZE]
        beams += _run_beam_search(
            ensemble, batch, style, decoding.beam if reranked else 1, decoding.max_words
        )
    options = [{tuple(output_words[i] for i in h.ids): h.log_prob for h in beam} for beam in beams]
    if not reranked:
        return [dict.fromkeys(list(candidates)[:1], 0.0) for candidates in options]

    sentences = sorted({sentence for candidates in options for sentence in candidates})
    row = {sentence: position for position, sentence in enumerate(sentences)}
    output = ensemble.run_listener(sentences)
    if decoding.rerank_lead == "cosine":
        margins = _compute_margins(output.score[:, targets] / COSINE_SCALE)
    else:  # weight by presence, or a wrong but rare noun would have the largest margin
        margins = _compute_margins(output.score.softmax(-1) * output.presence.sigmoid())[:, targets]
    return [
        {
            sentence: math.exp(-log_prob) - decoding.rerank_listener * target_margins[row[sentence]]
            for sentence, log_prob in candidates.items()
        }
        for target_margins, candidates in zip(margins.T.cpu().numpy(), options, strict=True)
    ]


def _build_banned_mask(ensemble: Ensemble, extra_words: Iterable[str]) -> Tensor:
    vocabulary = ensemble.modules.vocabulary
    banned = torch.zeros(
        len(vocabulary.output_words), dtype=torch.bool, device=ensemble.modules.device
    )
    words = [word for word in (*vocabulary.banned_words, *extra_words) if word in vocabulary.ids]
    banned[[END, UNKNOWN, *(vocabulary.ids[word] for word in words)]] = True
    return banned


def _build_repeatable_mask(ensemble: Ensemble) -> Tensor:
    output_words, repeatable = (
        ensemble.modules.vocabulary.output_words,
        set(ensemble.decoding.repeatable),
    )
    return torch.tensor(
        [word in repeatable for word in output_words], device=ensemble.modules.device
    )


def _run_beam_search(
    ensemble: Ensemble, targets: Sequence[int], style: Style, beam: int, max_words: int
) -> list[list[Hypothesis]]:
    decoder, device = ensemble.modules.joint.speaker.decoder, ensemble.modules.device
    condition = ensemble.condition[0][torch.tensor(targets, device=device)[:, None]]  # (O, 1, ...)
    condition = ensemble.modules.joint.speaker.apply_style(condition, STYLES.index(style))
    banned = _build_banned_mask(ensemble, POSITION_WORDS if style == "appearance" else ())
    word_gates = ensemble.modules.word_gates

    def step(words: Tensor, state: State | None) -> tuple[Tensor, State]:
        logits, state = decoder.step(word_gates[words], condition, state)
        return logits.log_softmax(-1), state

    return beam_search(
        step, len(targets), banned, _build_repeatable_mask(ensemble), beam=beam, max_words=max_words
    )


def _compute_margins(scores: Tensor) -> Tensor:
    """Return each of `scores` (P, N) minus the maximum of the others; unchanged if N is 1."""
    if scores.shape[1] == 1:
        return scores
    first, second = scores.topk(2).values.T[..., None]
    return scores - torch.where(scores == first, second, first)
