"""Candidates for any noun: the open detector's patches, and the class heads trained on them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from refexp.config.proposal_filter import ProposalFilterConfig
from refexp.language.en.lexicon import is_in_section
from refexp.modeling.composer.candidate_features import compute_patch_logits
from refexp.modeling.detectors.class_head import ClassHead, ClassHeads, open_heads
from refexp.modeling.text import embeddings
from refexp.modeling.text.embeddings import NameEmbeddings
from refexp.structures import geometry
from refexp.structures.box_ops import box_iou, nms
from refexp.structures.candidates import Candidates, DensePredictions
from refexp.structures.image_features import ImageFeatures
from refexp.structures.tiles import map_into_tiles

OPEN = "open"
FILES = (embeddings.FILE, ClassHeads.file)


class OpenDetector:
    def __init__(
        self, bank: NameEmbeddings, heads: Sequence[ClassHead], config: ProposalFilterConfig
    ) -> None:
        self.bank, self.heads, self.config = bank, heads, config
        # A name that two heads learned comes twice; the later one counts.
        self.class_names = [name for head in heads for name in head.names]
        self.custom_classes = heads[-1].names if len(heads) > 1 else []
        is_part = [is_in_section(name, "part", "body part", "clothing") for name in bank.names]
        self._is_part_name = torch.tensor(is_part, device=bank.queries.device)

    @classmethod
    def open(
        cls, directory: Path, config: ProposalFilterConfig, device: torch.device
    ) -> Self | None:
        """Load the detector's trained parts, or return None if `directory` has none."""
        if not (directory / embeddings.FILE).exists():
            return None
        return cls(NameEmbeddings.open(directory, device), open_heads(directory, device), config)

    @torch.no_grad()
    def predict_dense(self, features: ImageFeatures) -> DensePredictions:
        """Score every patch against the name bank, and apply the class heads."""
        patches = features.patches
        boxes, keys = patches.boxes, patches.keys.float()
        salience, class_logits = compute_patch_logits(keys, self.bank.queries).amax(1), []
        for head in self.heads:
            logits, corrected_boxes = head(patches)
            top_logits = logits.amax(1)
            is_confident = top_logits.sigmoid()[:, None] > self.config.box_correction_threshold
            boxes = corrected_boxes.clamp(0, 1).where(is_confident, boxes)
            salience = salience.maximum(top_logits)
            class_logits.append(logits)
        return DensePredictions(boxes, keys, salience, torch.cat(class_logits, dim=1))

    def propose(self, features: ImageFeatures) -> Candidates:
        """Return the most salient boxes after NMS, those of a trained class first."""
        dense, config = self.predict_dense(features), self.config
        keep, sizes = self._filter_boxes(features, dense)
        is_tiled = features.tile_boxes is not None
        keep = keep[: config.open_max_tiled_boxes if is_tiled else config.open_max_boxes]
        boxes, keys, salience = dense.boxes[keep], dense.keys[keep], dense.salience[keep]
        log_areas = sizes[keep].prod(-1).log().clamp(max=config.object_max_log_area)
        object_scores = salience + config.object_size_weight * log_areas

        class_probs, class_ids = dense.classes[keep].sigmoid().max(1)
        distinct = nms(boxes, class_probs, config.open_prominent_iou)
        distinct = distinct[class_probs[distinct] > config.open_prominent_threshold]
        prominent = distinct[: config.max_boxes].tolist()
        others = [index for index in range(len(boxes)) if index not in prominent]
        order = prominent + others
        labels = [self.class_names[class_id] for class_id in class_ids[prominent].tolist()]
        return Candidates(
            features.denormalize_boxes(boxes[order]),
            torch.cat([class_probs[prominent].sqrt(), salience[others].sigmoid()]),
            (*labels, *[None] * len(others)),
            OPEN,
            config.detector_label_weight,
            prominent=len(prominent),
            objects=self._select_objects(boxes[order], keys[order], object_scores[order]),
            dense=dense,
        )

    def propose_extra(
        self, features: ImageFeatures, existing: Tensor, max_count: int
    ) -> Candidates:
        """Return the most salient boxes that duplicate none of `existing` (N, 4), in pixels."""
        dense = self.predict_dense(features)
        keep, _ = self._filter_boxes(features, dense)
        ious = box_iou(dense.boxes[keep], features.normalize_boxes(existing))
        keep = keep[~(ious > self.config.open_suppression_iou).any(1)][:max_count]
        return Candidates(
            features.denormalize_boxes(dense.boxes[keep]),
            dense.salience[keep].sigmoid(),
            (None,) * len(keep),
            OPEN,
            prominent=0,
            objects=(),
            dense=dense,
        )

    def _filter_boxes(
        self, features: ImageFeatures, dense: DensePredictions
    ) -> tuple[Tensor, Tensor]:
        """Return the patches that survive NMS, best first, and box sizes (T, 2) within tiles."""
        config = self.config
        sizes = geometry.box_sizes(map_into_tiles(dense.boxes, features.patches.windows))
        keep = dense.salience.argsort(descending=True, stable=True)[: config.open_pre_nms_boxes]
        keep = keep[nms(dense.boxes[keep], dense.salience[keep], config.open_suppression_iou)]
        return keep[(sizes[keep] > config.min_side).all(-1)], sizes

    def _select_objects(self, boxes: Tensor, keys: Tensor, scores: Tensor) -> tuple[int, ...]:
        """Return one index per whole object, excluding parts, duplicates and group boxes."""
        if not len(boxes):
            return ()
        config, areas = self.config, geometry.box_sizes(boxes).prod(-1)
        near_best = scores.max().item() - config.object_score_margin
        keep = nms(boxes, scores, config.object_iou)
        keep = keep[scores[keep] > min(config.object_score_threshold, near_best)]
        boxes, areas, scores = boxes[keep], areas[keep], scores[keep]
        name_ids = compute_patch_logits(keys[keep], self.bank.queries).argmax(1)

        # Each mask is (K, K), and relates the row's box to the column's.
        containment = geometry.intersection_area(boxes[:, None], boxes) / areas[:, None]
        is_inside = (containment > config.object_containment).fill_diagonal_(False)
        is_weaker, has_same_name = scores[:, None] < scores, name_ids[:, None] == name_ids
        lacks_lead = scores[:, None] < scores + config.part_score_margin
        is_part = self._is_part_name[name_ids] & (is_inside & lacks_lead).any(1)
        is_duplicate = ((is_inside | is_inside.T) & is_weaker & has_same_name).any(1)
        is_group = (is_inside & is_weaker.T).sum(0) >= config.group_min_members
        objects = keep[~(is_part | is_duplicate | is_group)]
        return tuple(sorted(objects[: config.max_boxes].tolist()))
