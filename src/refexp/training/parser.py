"""Training of the parser on the grammar's examples and a dataset's unlabelled phrases."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from refexp.devices import move_to_device
from refexp.language.en.lexicon import get_section_entries
from refexp.language.en.training_examples import sample_example
from refexp.language.tagging import NOUN_ROLES, TRAITS, Role, Tagging
from refexp.language.tokenization import Word, split_words, tokenize_phrase
from refexp.modeling.parser.network import LABEL_SIZES, Parser, ParserOutput
from refexp.modeling.parser.word_pieces import TokenBatch, WordPieceTokenizer
from refexp.training.loop import Objective

_IGNORE_INDEX = -100  # the default of `cross_entropy`
_LABEL_INDEXES = {name: index for index, name in enumerate((*LABEL_SIZES, "owner"))}
_EPOCH_SIZE = 100_000  # phrases; each is new, so this only defines `epochs`
_HUMAN_FRACTION = 0.1
_HOLDOUT_INTERVAL = 20  # every 20th noun and human phrase is kept for validation
_VALIDATION_BATCH_SIZE = 256
_BUCKET_COUNT = 4
_MAX_WORKERS = 14

_Arrays = tuple[NDArray[Any], ...]


class Batch(NamedTuple):
    tokens: TokenBatch
    labels: Tensor  # (labels, B, P)
    is_english: Tensor  # (B,)
    is_human: Tensor  # (B,)


@dataclass(frozen=True)
class _BatchSampler:
    tokenizer: WordPieceTokenizer
    nouns: list[str]
    human_phrases: list[list[Word]]
    max_words: int

    def sample_arrays(self, size: int, rng: Random) -> _Arrays:
        """Return the flattened fields of a `Batch` of `size` phrases."""
        human_count = round(size * _HUMAN_FRACTION) if self.human_phrases else 0
        taggings: list[Tagging] = []
        is_english = np.ones(size, bool)
        while len(taggings) < size - human_count:
            example = sample_example(self.nouns, rng)
            if len(example.tagging.words) <= self.max_words:
                is_english[len(taggings)] = example.is_english
                taggings.append(example.tagging)
        phrases = [tagging.words for tagging in taggings]
        phrases += [rng.choice(self.human_phrases) for _ in range(human_count)]
        shape = (len(_LABEL_INDEXES), size, 1 + max(map(len, phrases)))
        labels = np.full(shape, _IGNORE_INDEX, np.int8)
        for index, tagging in enumerate(taggings):
            _write_labels(tagging, labels[:, index])
        is_human = np.arange(size) >= len(taggings)
        return *self.tokenizer.encode_phrases(phrases), labels, is_english, is_human


class ParserObjective(Objective[Batch]):
    """For this objective, a schedule's `batch_images` is a number of phrases."""

    name = "parser"
    network: Parser

    def __init__(
        self,
        parser: Parser,
        nouns: Sequence[str],
        human_phrases: Sequence[str],
        *,
        max_words: int = 48,
        validation_size: int = 1024,
        worker_count: int | None = None,
    ) -> None:
        """`worker_count` processes generate the batches, which do not depend on it.

        By default there are workers only for a GPU, which one process cannot keep busy.
        """
        if worker_count is None:
            is_on_cpu = parser.shape_embeddings.device.type == "cpu"
            worker_count = 0 if is_on_cpu else max(0, min(_MAX_WORKERS, (os.cpu_count() or 0) - 2))
        self.network, self.sizes, self._worker_count = parser, [1] * _EPOCH_SIZE, worker_count
        names = sorted({name for noun in nouns if (name := _normalize_noun(noun))})
        phrases = [words[:max_words] for text in human_phrases if (words := tokenize_phrase(text))]
        # The last item of each interval is held out, so a short list is used entirely.
        holdout = slice(_HOLDOUT_INTERVAL - 1, None, _HOLDOUT_INTERVAL)
        validation_sampler = _BatchSampler(
            parser.tokenizer, names[holdout], phrases[holdout], max_words
        )
        del names[holdout], phrases[holdout]
        self._sampler = _BatchSampler(parser.tokenizer, names, phrases, max_words)
        rng = Random("parser validation")
        sizes = (
            min(_VALIDATION_BATCH_SIZE, validation_size - start)
            for start in range(0, validation_size, _VALIDATION_BATCH_SIZE)
        )
        self._validation_batches = [
            bucket
            for size in sizes
            for bucket in _split_by_length(
                _convert_to_batch(validation_sampler.sample_arrays(size, rng))
            )
        ]

    def build_batch(self, images: list[int], rng: Random) -> Batch:
        return _convert_to_batch(self._sampler.sample_arrays(len(images), rng))

    def iter_batches(self, requests: Iterable[tuple[list[int], Random]]) -> Iterator[Batch]:
        if not self._worker_count:
            yield from super().iter_batches(requests)
            return
        context = get_context("spawn")  # A process that has threads cannot be forked safely.
        with ProcessPoolExecutor(
            self._worker_count, context, _initialize_worker, (self._sampler,)
        ) as pool:
            pending: deque[Future[_Arrays]] = deque()
            for images, rng in requests:
                pending.append(pool.submit(_sample_in_worker, len(images), rng))
                if len(pending) > 2 * self._worker_count:
                    yield _convert_to_batch(pending.popleft().result())
            yield from (_convert_to_batch(future.result()) for future in pending)

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        if self.device.type != "cpu":  # On a GPU, more kernel launches cost more than padding.
            return _compute_losses(self.network(batch.tokens), batch)
        totals: dict[str, Tensor] = {}
        for bucket in _split_by_length(batch):
            weight = len(bucket.is_human) / len(batch.is_human)
            for name, loss in _compute_losses(self.network(bucket.tokens), bucket).items():
                totals[name] = weight * loss + totals.get(name, 0)
        return totals

    def validate(self) -> dict[str, float]:
        """Return the loss, the exact-match rate of taggings, and the English head's accuracy."""
        losses, exact_matches, english_matches = [], [], []
        for batch in (move_to_device(batch, self.device) for batch in self._validation_batches):
            output = self.network(batch.tokens)
            losses.append(torch.stack(list(_compute_losses(output, batch).values())).sum())
            predictions = torch.stack([logits.argmax(-1) for logits in _get_label_logits(output)])
            is_correct = (predictions == batch.labels) | (batch.labels == _IGNORE_INDEX)
            # The owner of a word that is neither a node nor a head is not part of the tree.
            roles, elided = (batch.labels[_LABEL_INDEXES[name]] for name in ("role", "elided"))
            is_correct[-1] |= ((roles == Role.OTHER) | (roles == Role.UNPARSED)) & (elided == 0)
            exact_matches.append(is_correct.all(0).all(-1)[~batch.is_human])
            english_matches.append((output.english_logits > 0) == batch.is_english)
        return {
            "loss": torch.stack(losses).mean().item(),
            "exact": torch.cat(exact_matches).float().mean().item(),
            "english": torch.cat(english_matches).float().mean().item(),
        }


_worker_sampler: _BatchSampler


def _initialize_worker(sampler: _BatchSampler) -> None:
    global _worker_sampler
    _worker_sampler = sampler


def _sample_in_worker(size: int, rng: Random) -> _Arrays:
    return _worker_sampler.sample_arrays(size, rng)


def _convert_to_batch(arrays: _Arrays) -> Batch:
    *tokens, labels, is_english, is_human = map(torch.from_numpy, arrays)
    return Batch(TokenBatch(*tokens), labels, is_english, is_human)


def _split_by_length(batch: Batch) -> Iterator[Batch]:
    """Yield sub-batches of phrases of similar length, without the padding that they all share."""
    tokens = batch.tokens
    lengths = tokens.attention_mask.sum(1)  # (B,)
    for rows in lengths.argsort(stable=True).chunk(_BUCKET_COUNT):
        piece_count = int(lengths[rows].max())
        position_count = 1 + int((tokens.starts[rows] > 0).sum(1).max())
        pieces = (field[rows, :piece_count] for field in tokens[:-1])
        yield Batch(
            TokenBatch._make((*pieces, tokens.starts[rows, :position_count])),
            batch.labels[:, rows, :position_count],
            batch.is_english[rows],
            batch.is_human[rows],
        )


def _normalize_noun(name: str) -> str:
    """Return a category's name as plain words, or "" if its first word reads as a modifier."""
    words = [word for word in split_words(name) if word[0].isalnum() and "'" not in word]
    modifiers = get_section_entries("basic colour", "size", "material")
    return "" if len(words) > 1 and words[0] in modifiers else " ".join(words)


def _write_labels(tagging: Tagging, labels: NDArray[np.int8]) -> None:
    """Write the label indexes of `tagging` into `labels`, of shape (labels, P)."""
    tags, end = tagging.tags, len(tagging.tags)
    labels[_LABEL_INDEXES["elided"], :end] = [tag.elided for tag in tags]
    labels[_LABEL_INDEXES["role"], 1:end] = [tag.role for tag in tags[1:]]
    labels[_LABEL_INDEXES["owner"], 1:end] = [tag.owner for tag in tags[1:]]
    labels[_LABEL_INDEXES["inflected"], :end] = [
        tag.inflected if tag.role in NOUN_ROLES else _IGNORE_INDEX for tag in tags
    ]
    for position, traits in tagging.traits.items():
        for name, value in traits.items():
            labels[_LABEL_INDEXES[name], position] = TRAITS[name].index(value)


def _get_label_logits(output: ParserOutput) -> list[Tensor]:
    """Return the logits in the order of `_LABEL_INDEXES`."""
    return [*output.labels.values(), output.owners]


def _compute_losses(output: ParserOutput, batch: Batch) -> dict[str, Tensor]:
    """Return the loss terms. The label terms sum to the negative log-likelihood of a tagging."""
    terms = {
        name: functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="sum")
        / len(labels)
        for name, logits, labels in zip(
            _LABEL_INDEXES, _get_label_logits(output), batch.labels.long(), strict=True
        )
    }
    binary_loss = functional.binary_cross_entropy_with_logits
    # Both classes get the same total weight, so a probability of 0.5 means no evidence.
    weights = torch.where(batch.is_human, 0.5 / _HUMAN_FRACTION, 0.5 / (1 - _HUMAN_FRACTION))
    return {
        "words": terms["role"] + terms["inflected"] + terms["elided"],
        "traits": torch.stack([terms[name] for name in TRAITS]).sum(),
        "owners": terms["owner"],
        "english": 2 * binary_loss(output.english_logits, batch.is_english.float()),
        "domain": binary_loss(
            output.in_domain_logits, batch.is_human.float(), weights * batch.is_english
        ),
    }
