"""Scores phrases against one image with the listener, the speaker and MIL."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from refexp.config.training import InferenceConfig, Pooling
from refexp.devices import move_to_device
from refexp.inference.ensemble_calibration import EnsembleScores
from refexp.modeling.mil.network import (
    ContextModel,
    ProjectedRegions,
    pool_contexts,
    select_contexts,
)
from refexp.modeling.speaker_listener.listener import ListenerOutput
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.text.decoder import Condition, compute_mean_log_prob, compute_token_log_probs
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.modeling.text.word_vectors import WordVectors
from refexp.structures.regions import Regions

Sentence = Sequence[str]
_MAX_TOKEN_REGION_PAIRS = 2_000  # per speaker or MIL batch, to bound memory
_LISTENER_BATCH_SIZE = 128


class EnsembleNetworks:
    """A bundle's vocabulary, speaker-listener and MIL networks."""

    def __init__(self, directory: Path, device: torch.device) -> None:
        self.device = device
        self.vocabulary = Vocabulary.open(directory)
        self.joint = (
            SpeakerListener.open(directory, self.vocabulary).to(device).requires_grad_(False)
        )
        self.mil = ContextModel.open(directory, self.vocabulary).to(device).requires_grad_(False)
        self.word_vectors = WordVectors(self.vocabulary, device)

    @cached_property
    def word_gates(self) -> Tensor:
        """(output words, 4W) each word's input to the speaker's LSTM gates."""
        return self.joint.speaker.decoder.lstm.input_gates(self.joint.embedding.table())

    def encode(self, sentences: Sequence[Sentence]) -> PhraseBatch:
        unseen = self.word_vectors.embed_unseen(
            [word for sentence in sentences for word in sentence]
        )
        return move_to_device(
            PhraseBatch.encode(sentences, self.vocabulary, unseen=unseen), self.device
        )


class ContextScores(NamedTuple):
    """MIL scores of K candidates for each of P phrases."""

    pairs: Tensor  # (P, K, C) mean log p(word | region, context); -inf at padding
    lengths: Tensor  # (P,) token count of each phrase
    contexts: Tensor  # (P, K, C) index of each context; the first, N, is the whole image

    def pool_scores(self, pooling: Pooling) -> Tensor:
        return pool_contexts(self.pairs, self.pairs.isfinite(), pooling)

    def select_contexts(self, margin: float) -> Tensor:
        """Return each candidate's best context (P, K).

        An object must exceed the whole image's log-probability by `margin`, since phrases such as
        "left cup" have no landmark.
        """
        sentence = self.pairs * self.lengths[:, None, None]
        sentence[..., 0] += margin
        return self.contexts.take_along_dim(sentence.argmax(-1, keepdim=True), -1)[..., 0]


class Ensemble:
    """One image's regions, encoded once for each module."""

    def __init__(
        self, modules: EnsembleNetworks, regions: Regions, decoding: InferenceConfig
    ) -> None:
        self.modules, self.regions, self.decoding = modules, regions, decoding
        self._encoded = modules.joint.encode_regions(regions)

    @cached_property
    def condition(self) -> Condition:
        return self.modules.joint.build_condition(self._encoded)

    @cached_property
    def _mil_inputs(self) -> tuple[ProjectedRegions, Tensor, Tensor]:
        contexts, mask = select_contexts(self.regions, self.decoding.contexts)
        return self.modules.mil.project(self.regions), contexts[0], mask[0]

    def run_listener(self, sentences: Sequence[Sentence]) -> ListenerOutput:
        outputs = [
            self.modules.joint.run_listener(
                self._encoded, self.modules.encode(sentences[i : i + _LISTENER_BATCH_SIZE])
            )
            for i in range(0, len(sentences), _LISTENER_BATCH_SIZE)
        ]
        return ListenerOutput(*map(torch.cat, zip(*outputs, strict=True)))

    def score_with_speaker(self, sentences: Sequence[Sentence], candidates: Tensor) -> Tensor:
        """Return the speaker's mean log p(word | region) (P, K) for `candidates` (P, K)."""
        speak = self.modules.joint.run_speaker
        return torch.cat(
            [
                compute_mean_log_prob(speak(self.condition, phrases, indexes), phrases)
                for phrases, indexes in self._iter_batches(sentences, candidates)
            ]
        )

    def score_with_mil(self, sentences: Sequence[Sentence], candidates: Tensor) -> ContextScores:
        projected, contexts, mask = self._mil_inputs
        pairs = []
        for phrases, indexes in self._iter_batches(sentences, candidates):
            region = indexes.repeat_interleave(contexts.shape[1], dim=1)
            logits = self.modules.mil(projected, phrases, region, contexts[indexes].flatten(1))
            pairs.append(compute_mean_log_prob(compute_token_log_probs(logits, phrases), phrases))
        scores = torch.cat(pairs).unflatten(1, (candidates.shape[1], -1))
        return ContextScores(
            scores.masked_fill(~mask[candidates], -torch.inf),
            candidates.new_tensor([len(sentence) + 1 for sentence in sentences]),
            contexts[candidates],
        )

    def score_candidates(
        self, sentences: Sequence[Sentence], allowed: Sequence[int] | None = None
    ) -> tuple[EnsembleScores, Tensor]:
        """Return the module scores and each candidate's best context (P, N).

        The listener scores every candidate. The speaker and MIL rescore its top
        `decoding.rescored`, and the rest tie with the lowest of those. Candidates outside `allowed`
        are -inf.
        """
        output, decoding = self.run_listener(sentences), self.decoding
        allowed = range(self.regions.count) if allowed is None else allowed
        excluded_mask = torch.ones_like(self.regions.mask)
        excluded_mask[:, list(allowed)] = False
        output = ListenerOutput(
            *(values.masked_fill(excluded_mask, -torch.inf) for values in output)
        )
        best = output.score.topk(min(decoding.rescored, len(allowed))).indices  # (P, K)
        zeros = torch.zeros_like(output.score)
        best_contexts = torch.full_like(zeros, self.regions.count, dtype=torch.long)

        def scatter_scores(values: Tensor) -> Tensor:
            return zeros.scatter(1, best, values - values.amin(1, keepdim=True))

        speaker = (
            scatter_scores(self.score_with_speaker(sentences, best))
            if "speaker" in decoding.rescorers
            else zeros
        )
        mil = zeros
        if "mil" in decoding.rescorers:
            context_scores = self.score_with_mil(sentences, best)
            mil = scatter_scores(context_scores.pool_scores(decoding.pooling))
            best_contexts = best_contexts.scatter(
                1, best, context_scores.select_contexts(decoding.context_margin)
            )
        scores = torch.stack([output.score, speaker, mil], dim=-1)
        objectness = self.regions.objectness.expand_as(zeros)
        return EnsembleScores(scores, output.presence, objectness), best_contexts

    def _iter_batches(
        self, sentences: Sequence[Sentence], candidates: Tensor
    ) -> Iterator[tuple[PhraseBatch, Tensor]]:
        for rows in _split_by_token_count(
            sentences, _MAX_TOKEN_REGION_PAIRS // candidates.shape[1]
        ):
            yield self.modules.encode(sentences[rows]), candidates[rows]


def _split_by_token_count(sentences: Sequence[Sentence], tokens: int) -> Iterator[slice]:
    """Yield consecutive slices of `sentences` with about `tokens` tokens each."""
    start = token_count = 0
    for end, sentence in enumerate(sentences, start=1):
        token_count += len(sentence) + 1
        if token_count >= tokens or end == len(sentences):
            yield slice(start, end)
            start, token_count = end, 0
