"""Training a class head on the open detector's stored patches."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import box_iou, generalized_box_iou_loss

from refexp.boxes import HIT_IOU
from refexp.config.open_vocabulary import ClassesConfig
from refexp.data.synthetic.category_phrases import normalize_category
from refexp.devices import move_to_device
from refexp.modeling.detectors.class_head import ClassHead, ClassHeadConfig
from refexp.modeling.extraction.store import FeatureStore
from refexp.modeling.text.embeddings import GENERIC_NOUN, NameEmbeddings
from refexp.records import Record, Region
from refexp.structures.image_features import Patches
from refexp.training.examples import get_gt_boxes
from refexp.training.loop import Objective
from refexp.training.sampler import split_batches

_INCOMPLETE_BACKGROUND_WEIGHT = 0.05  # in an image that may have unlabeled objects


def list_class_names(records: Sequence[Record]) -> list[str]:
    return sorted({_get_class_name(region) for record in records for region in record.regions})


def initialize_class_head(
    names: Sequence[str],
    heads: Sequence[ClassHead],
    bank: NameEmbeddings,
    sample: Patches,
    config: ClassesConfig,
) -> ClassHead:
    """Return the latest head in `heads` that has exactly these `names`, or else a new head."""
    torch.manual_seed(config.seed)
    for head in reversed(heads):
        if set(names) == set(head.names):
            return head.requires_grad_(True)
    head = ClassHead(
        ClassHeadConfig(
            names=tuple(names),
            token_channels=sample.tokens.shape[1],
            query_dimensions=bank.queries.shape[1],
            width=config.width,
        )
    )
    head.queries.copy_(bank.queries[[bank.names.index(name) for name in names]])
    return head


def _get_class_name(region: Region) -> str:
    return normalize_category(region.category) or GENERIC_NOUN


class Assignment(NamedTuple):
    """The training targets of an image's T patches."""

    classes: Tensor  # (T,) the class of the object matched to the patch, or -1
    overlapped: Tensor  # (T,) the class of an object that the patch's box overlaps, or -1
    weights: Tensor  # (T,)
    boxes: Tensor  # (T, 4) of that object


class ClassObjective(Objective[tuple[Patches, Assignment]]):
    name = "classes"
    network: ClassHead

    def __init__(
        self,
        network: ClassHead,
        store: FeatureStore,
        train: Sequence[Record],
        val: Sequence[Record],
    ) -> None:
        self.network, self.store = network, store
        self.train, self.val = train, val
        self.sizes = [1] * len(train)
        self._queries = network.queries.cpu()
        self._assignments: dict[str, Assignment] = {}

    def build_batch(self, images: list[int], rng: Random) -> tuple[Patches, Assignment]:
        return self._stack_records([self.train[image] for image in images])

    def compute_losses(self, batch: tuple[Patches, Assignment]) -> dict[str, Tensor]:
        patches, assignment = batch
        logits, boxes = self.network(patches)
        class_indexes = torch.arange(logits.shape[-1], device=logits.device)
        positive = assignment.classes[..., None] == class_indexes
        # Duplicate detections of an object are ignored by the loss, since NMS removes them.
        loss_mask = positive | (assignment.overlapped[..., None] != class_indexes)
        class_losses = F.binary_cross_entropy_with_logits(
            logits, positive.float(), reduction="none"
        )
        has_target = assignment.overlapped >= 0
        box_losses = generalized_box_iou_loss(boxes, assignment.boxes) * (
            has_target + 3.0 * positive.any(-1)
        )
        object_count = positive.sum().clamp(min=1)
        return {
            "classes": (class_losses * loss_mask * assignment.weights[..., None]).sum()
            / object_count,
            "boxes": box_losses.sum() / object_count,
        }

    def validate(self) -> dict[str, float]:
        parts = [
            self.compute_losses(move_to_device(self._stack_records(r), self.device))
            for r in split_batches([*self.val])
        ]
        means = {name: sum(part[name].item() for part in parts) / len(parts) for name in parts[0]}
        return {"loss": sum(means.values()), **means}

    def _stack_records(self, records: Sequence[Record]) -> tuple[Patches, Assignment]:
        patches = [self.store[record.id].patches for record in records]
        for record, image_patches in zip(records, patches, strict=True):
            if record.id not in self._assignments:
                self._assignments[record.id] = self._assign(record, image_patches)
        assignments = [self._assignments[record.id] for record in records]
        # Tiled images have more patches. Padding repeats a patch, and has no target or weight.
        max_count = max(len(item.boxes) for item in patches)
        padded_patches, padded_assignments = [], []
        for image_patches, assignment in zip(patches, assignments, strict=True):
            rows = torch.arange(max_count)
            is_padding = rows >= len(image_patches.boxes)
            rows = rows.masked_fill(is_padding, 0)
            padded_patches.append(image_patches.select(rows))
            padded_assignments.append(
                Assignment(
                    assignment.classes[rows].masked_fill(is_padding, -1),
                    assignment.overlapped[rows].masked_fill(is_padding, -1),
                    assignment.weights[rows].masked_fill(is_padding, 0),
                    assignment.boxes[rows],
                )
            )
        return (
            Patches(*map(torch.stack, zip(*padded_patches, strict=True))),
            Assignment(*map(torch.stack, zip(*padded_assignments, strict=True))),
        )

    def _assign(self, record: Record, patches: Patches) -> Assignment:
        """Match one patch to each object with the Hungarian algorithm, as DETR does."""
        names, keys = self.network.names, patches.keys.float()
        region_names = list(map(_get_class_name, record.regions))
        classes = torch.tensor([names.index(n) if n in names else -1 for n in region_names]).long()
        crowd = torch.tensor([r.crowd for r in record.regions], dtype=torch.bool) | (classes < 0)
        gt_boxes = get_gt_boxes(record)
        unmatched = torch.full((len(keys),), -1)
        weights = torch.full(
            (len(keys),), 1.0 if record.complete else _INCOMPLETE_BACKGROUND_WEIGHT
        )
        centers = (patches.boxes[:, None, :2] + patches.boxes[:, None, 2:]) / 2
        weights[
            ((centers > gt_boxes[crowd, :2]) & (centers < gt_boxes[crowd, 2:])).all(-1).any(-1)
        ] = 0
        assignment = Assignment(unmatched, unmatched.clone(), weights, patches.boxes.clone())
        gt_boxes, classes = gt_boxes[~crowd], classes[~crowd]
        if not len(gt_boxes):
            return assignment
        overlap = box_iou(patches.boxes, gt_boxes)  # (T, G)
        logits = keys[:, :-1] @ self._queries[classes].T + keys[:, -1:]
        match_scores = overlap + 0.06 * logits * (overlap > 0.1) - (overlap <= 0.1).float()
        rows, columns = map(
            torch.from_numpy, linear_sum_assignment(match_scores.numpy(), maximize=True)
        )
        best, nearest = overlap.max(1)
        matched = torch.where(best >= HIT_IOU, nearest, -1)
        is_overlapping = overlap[rows, columns] > 0.1
        rows, columns = rows[is_overlapping], columns[is_overlapping]
        matched[rows], assignment.classes[rows] = columns, classes[columns]
        has_target = matched >= 0
        assignment.overlapped[has_target] = classes[matched[has_target]]
        assignment.boxes[has_target] = gt_boxes[matched[has_target]]
        assignment.weights[has_target] = 1.0
        return assignment
