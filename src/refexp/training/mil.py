"""Training the context model on bags of (region, context) pairs."""

from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from refexp.boxes import HIT_IOU
from refexp.config.training import MilConfig
from refexp.data.synthetic.category_phrases import normalize_category, sample_unique_names
from refexp.devices import move_to_device
from refexp.modeling.mil.losses import compute_context_loss
from refexp.modeling.mil.network import ContextModel
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.records import Record
from refexp.structures.regions import Regions
from refexp.text import tokenize
from refexp.training.examples import Example, Examples, subsample_phrases
from refexp.training.loop import Objective
from refexp.training.queries import stack_regions
from refexp.training.sampler import split_batches

_MAX_WORDS = 19
_MISSING = -2
_IMAGE = -1  # until the batch's padded size, which is the whole image's index, is known


class BagBatch(NamedTuple):
    regions: Regions
    phrases: PhraseBatch
    table: Tensor  # (P, 1 + C + K) each phrase's target, contexts and negatives


class MilObjective(Objective[BagBatch]):
    name = "mil"
    network: ContextModel

    def __init__(self, network: ContextModel, examples: Examples, config: MilConfig) -> None:
        self.network, self.examples, self.config = network, examples, config
        self.sizes = [len(record.regions) for record in examples.referred]

    def build_batch(self, images: list[int], rng: Random) -> BagBatch:
        return self._build_bags([self.examples.referred[image] for image in images], rng)

    def compute_losses(self, batch: BagBatch) -> dict[str, Tensor]:
        return {self.config.objective: self._compute_loss(*batch)}

    def validate(self) -> dict[str, float]:
        losses = [
            self._compute_loss(*move_to_device(self._build_bags(records, Random(0)), self.device))
            for records in split_batches(self.examples.val)
        ]
        return {"loss": torch.stack(losses).mean().item()}

    def _build_bags(self, records: list[Record], rng: Random) -> BagBatch:
        examples = [self._append_proposals(subsample_phrases(record, rng)) for record in records]
        sentences, images, rows = [], [], []
        for image, example in enumerate(examples):
            bags = BagSampler(example, self.examples.vocabulary.categories)
            phrase_targets = [
                (p.text, p.target) for p in example.record.phrases if p.target is not None
            ]
            if self.config.made_phrases:  # otherwise it learns that small objects are never targets
                phrase_targets += sample_unique_names(example.record, 3, rng)
            for text, target in phrase_targets:
                sentences.append(tokenize(text)[:_MAX_WORDS])
                images.append(image)
                contexts = bags.sample_contexts(target, self.config.contexts, rng)
                rows.append(
                    [target, *contexts, *bags.sample_negatives(target, self.config.negatives, rng)]
                )
        phrases = PhraseBatch.encode(sentences, self.examples.vocabulary, images=images)
        return BagBatch(stack_regions(examples), phrases, torch.tensor(rows))

    def _compute_loss(self, regions: Regions, phrases: PhraseBatch, table: Tensor) -> Tensor:
        regions = regions.to_compute_dtype()
        negative_mask = table[:, -self.config.negatives :] != _MISSING
        table = table.where(table >= 0, regions.count)
        targets, bag, negatives = table.split([1, self.config.contexts, self.config.negatives], 1)

        # Each objective scores only the pairs that it uses.
        if self.config.objective in ("likelihood", "max_margin"):
            bag, swapped = bag[:, -1:], bag[:, :0]
        else:
            swapped = bag
        if self.config.objective == "likelihood":
            negatives = negatives[:, :0]
        region = torch.cat([targets.expand_as(bag), swapped, negatives], dim=1)
        image_context = torch.full_like(negatives, regions.count)
        context = torch.cat([bag, targets.expand_as(swapped), image_context], dim=1)
        logits = self.network(self.network.project(regions), phrases, region, context)
        positive_logits, swapped_logits, negative_logits = logits.split(
            [x.shape[1] for x in (bag, swapped, negatives)], 1
        )
        return compute_context_loss(
            self.config, positive_logits, swapped_logits, negative_logits, negative_mask, phrases
        )

    def _append_proposals(self, record: Record) -> Example:
        """Return the ground-truth objects, followed by proposed boxes to serve as negatives."""
        example = self.examples.get(record)
        for source in self.examples.proposed[:1]:
            example = example.join(self.examples.get(record, source))
        return example


class BagSampler:
    """Samples an image's contexts and negatives, preferring the target's own category."""

    def __init__(self, example: Example, categories: list[str]) -> None:
        self.objects = len(example.record.regions)
        self.overlap = example.overlap.tolist()
        predicted_ids = example.regions.categories[0, self.objects :].argmax(-1).tolist()
        gt_categories = [normalize_category(region.category) for region in example.record.regions]
        self.categories = gt_categories + [categories[category_id] for category_id in predicted_ids]

    def sample_contexts(self, target: int, count: int, rng: Random) -> list[int]:
        """Other true objects; the whole image fills the remaining slots, and always the last."""
        others = [index for index in range(self.objects) if index != target]
        others.sort(
            key=lambda index: (self.categories[index] != self.categories[target], rng.random())
        )
        return (others[: count - 1] + [_IMAGE] * count)[:count]

    def sample_negatives(self, target: int, count: int, rng: Random) -> list[int]:
        """Proposals that miss the target, those of its category first; then other true objects."""
        misses = [index for index, overlap in enumerate(self.overlap) if overlap[target] < HIT_IOU]
        misses.sort(
            key=lambda i: (
                i < self.objects,
                self.categories[i] != self.categories[target],
                rng.random(),
            )
        )
        return (misses + [_MISSING] * count)[:count]
