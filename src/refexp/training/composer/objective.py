"""The composer's loss. Each term is masked where its target is unknown."""

from collections.abc import Callable, Sequence
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.devices import move_to_device
from refexp.errors import InputError
from refexp.modeling.composer.graph import Graph
from refexp.modeling.composer.network import Composer
from refexp.modeling.composer.outputs import ComposerOutput
from refexp.modeling.speaker_listener.losses import masked_mean
from refexp.records import Record
from refexp.training.composer.labels import Labels, is_answer_correct
from refexp.training.loop import Objective
from refexp.training.sampler import split_batches

Batch = tuple[Graph, Labels]
VARIANT_COUNT = 3  # sample sets per image


class ComposerObjective(Objective[Batch]):
    name = "composer"
    network: Composer
    mixed_on_cpu = mixed_on_gpu = False  # long products of probabilities need float32

    def __init__(
        self,
        network: Composer,
        get_batch: Callable[[Record, int], Batch | None],
        train: Sequence[Record],
        val: Sequence[Record],
    ) -> None:
        self.network, self.get_batch, self.train, self.val = network, get_batch, train, val
        self.sizes = [1] * len(train)
        for split, records in (("train", train), ("val", val)):
            if not any(get_batch(record, 0) for record in records):
                raise InputError(
                    f"the composer has nothing to learn from in {split}: no phrase could be read, "
                    "and no box with a category is large enough to ask about"
                )

    def build_batch(self, images: list[int], rng: Random) -> Batch:
        parts = [
            self.get_batch(self.train[image], rng.randrange(VARIANT_COUNT)) for image in images
        ]
        while not any(parts):
            parts = [self.get_batch(rng.choice(self.train), 0)]
        return _collate_batches(parts)

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        return _compute_losses(self.network(batch[0]), batch[1])

    def validate(self) -> dict[str, float]:
        parts = [self.get_batch(record, variant) for record in self.val for variant in (0, 1)]
        rows = []
        for chunk in split_batches([part for part in parts if part], 32):
            graph, labels = move_to_device(_collate_batches(chunk), self.device)
            output = self.network(graph)
            terms = _compute_losses(output, labels)
            is_correct = is_answer_correct(output.answer, labels.hits, labels.target_counts).float()
            accuracy = masked_mean(is_correct, labels.target_counts > 0)
            rows.append(
                {"loss": torch.stack([*terms.values()]).sum(), "accuracy": accuracy, **terms}
            )
        return {name: sum(row[name].item() for row in rows) / len(rows) for name in rows[0]}


def _collate_batches(parts: Sequence[Batch | None]) -> Batch:
    graphs, labels = zip(*filter(None, parts), strict=True)
    return Graph.join(graphs), Labels.join(labels)


def _compute_losses(output: ComposerOutput, labels: Labels) -> dict[str, Tensor]:
    single = ~output.is_plural & labels.hits.any(1)
    plural = output.is_plural & labels.hits.any(1)
    target_log_prob = output.choice.masked_fill(labels.hits == 0, -1e4).logsumexp(1)
    match_log_probs = (output.modifier_log_probs + output.relation_log_probs).clamp(max=-1e-3)
    supervised_mask = (output.modifier_log_probs + output.relation_log_probs < 0) & (
        labels.matches >= 0
    )
    is_correct = is_answer_correct(output.answer, labels.hits, labels.target_counts).float()
    is_correct = is_correct.where(
        labels.target_counts >= 0, torch.where(labels.present.abs() < 0.1, 0, -1)
    )
    members = F.binary_cross_entropy_with_logits(output.members, labels.members, reduction="none")
    return {
        # The probability floor bounds the loss on mislabeled phrases and wrong parses.
        "choice": masked_mean(-(target_log_prob.exp() + 0.005).log(), single),
        "members": 0.1 * masked_mean(members.sum(1), plural),
        "instances": 4 * _compute_masked_bce(output.instances, labels.instances),
        "nouns": _compute_masked_bce(output.nouns, labels.nouns),
        "fits": _compute_masked_bce(
            match_log_probs - (-match_log_probs.expm1()).log(),
            labels.matches.where(supervised_mask, -1),
        ),
        "present": _compute_masked_bce(output.presence_logit, labels.present),
        "right": _compute_masked_bce(output.correctness_logit, is_correct),
    }


def _compute_masked_bce(logits: Tensor, labels: Tensor) -> Tensor:
    elementwise = F.binary_cross_entropy_with_logits(logits, labels.clamp(min=0), reduction="none")
    return masked_mean(elementwise, labels >= 0)
