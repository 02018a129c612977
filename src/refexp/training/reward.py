"""Pretraining the reward model on one positive pair and three negatives.

The third negative identifies the target with a false word, which MMI would reward.
"""

from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.devices import move_to_device
from refexp.modeling.speaker_listener.losses import masked_mean
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.records import Record
from refexp.structures.regions import Regions
from refexp.training.examples import Examples
from refexp.training.loop import Objective
from refexp.training.negatives import Triplets, corrupt_phrase, sample_triplets
from refexp.training.queries import build_human_queries, stack_regions
from refexp.training.sampler import split_batches

Pairs = tuple[Regions, Triplets, PhraseBatch]


class RewardObjective(Objective[Pairs]):
    name = "reward"
    network: RewardModel

    def __init__(self, network: RewardModel, examples: Examples) -> None:
        self.network, self.examples = network, examples
        self.sizes = [len(record.regions) for record in examples.referred]

    def build_batch(self, images: list[int], rng: Random) -> Pairs:
        return self._build_pairs([self.examples.referred[image] for image in images], rng)

    def compute_losses(self, batch: Pairs) -> dict[str, Tensor]:
        return {"cross_entropy": _compute_cross_entropy(*self._compute_logits(*batch))}

    def validate(self) -> dict[str, float]:
        scored = [
            self._compute_logits(
                *move_to_device(self._build_pairs(records, Random(0)), self.device)
            )
            for records in split_batches(self.examples.val)
        ]
        logits, mask = (torch.cat(parts) for parts in zip(*scored, strict=True))
        preferred = masked_mean((logits[:, 0] > logits[:, 1]).float(), mask[:, 1])
        return {
            "loss": _compute_cross_entropy(logits, mask).item(),
            "pair_accuracy": preferred.item(),
        }

    def _build_pairs(self, records: list[Record], rng: Random) -> Pairs:
        examples = [self.examples.get(record).subsample(rng) for record in records]
        queries = [build_human_queries(example) for example in examples]
        triplets = sample_triplets(queries, self.examples.vocabulary, rng)
        assert triplets is not None
        vocabulary = self.examples.vocabulary
        sentences = [
            query.words
            for image_queries in queries
            for query in image_queries
            if query.trains_speaker
        ]
        corrupted = [corrupt_phrase(words, vocabulary.categories[1:], rng) for words in sentences]
        images = triplets.phrases.image.tolist()
        return (
            stack_regions(examples),
            triplets,
            PhraseBatch.encode(corrupted, vocabulary, images=images),
        )

    def _compute_logits(
        self, regions: Regions, triplets: Triplets, corrupted: PhraseBatch
    ) -> tuple[Tensor, Tensor]:
        """Logits and mask (P, 4): the true pair, a wrong object, a wrong phrase, a false one."""
        logits = self.network(
            regions.to_compute_dtype(),
            (triplets.phrases, triplets.regions),
            (triplets.wrong_phrases, triplets.regions[:, :1]),
            (corrupted, triplets.regions[:, :1]),
        )
        return logits, F.pad(triplets.mask, (1, 1), value=True)


def _compute_cross_entropy(logits: Tensor, mask: Tensor) -> Tensor:
    labels = F.pad(torch.ones_like(logits[:, :1]), (0, 3))
    return masked_mean(F.binary_cross_entropy_with_logits(logits, labels, reduction="none"), mask)
