"""Assigns training targets to each entity's shortlist by matching ground-truth boxes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torchvision.ops import box_iou

from refexp.boxes import HIT_IOU
from refexp.data.synthetic.query_sampler import SceneGraph
from refexp.modeling.composer.candidate_features import CandidateFeatures
from refexp.modeling.composer.evidence import DETECTOR_MARGIN_COLUMN
from refexp.modeling.composer.graph import Graph
from refexp.structures import geometry
from refexp.structures.parse_tree import Entity
from refexp.structures.spatial_predicates import find_instances
from refexp.training.composer.samples import TrainingSample

UNKNOWN = -1.0
_CROWD_CONTAINMENT = 0.7  # a candidate with more of its area in a crowd region is not supervised


class Labels(NamedTuple):
    """Training targets: probabilities, or UNKNOWN where the loss is masked."""

    instances: Tensor  # (E, S)
    nouns: Tensor  # (E,)
    matches: Tensor  # (P, S) the candidate satisfies all modifiers and relations
    hits: Tensor  # (P, S) 1-based index of the matched target; 0 for none
    members: Tensor  # (P, S) 1 for the best candidate of each target
    target_counts: Tensor  # (P,)
    present: Tensor  # (P,)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return cls._make(map(torch.cat, zip(*parts, strict=True)))


def build_labels(
    samples: Sequence[TrainingSample],
    scene_graph: SceneGraph,
    size: tuple[int, int],
    pool: CandidateFeatures,
    graph: Graph,
    entities: Sequence[Entity],
) -> Labels:
    """Return the targets of `graph`, whose phrases are `samples` and whose rows are `entities`."""
    pixel_boxes = torch.tensor([instance.box for instance in scene_graph.objects]).view(-1, 4)
    gt_boxes, valid_mask = pixel_boxes / torch.tensor(size * 2), graph.valid_mask
    overlap = box_iou(pool.boxes, gt_boxes).nan_to_num()[graph.shortlists] * valid_mask[..., None]
    # Among boxes on one object, a given box wins, and the detector's score breaks the tie.
    bonus = 0.25 * graph.nouns[..., DETECTOR_MARGIN_COLUMN] + pool.given[graph.shortlists]
    match_scores = (overlap + bonus[..., None]).masked_fill(overlap < HIT_IOU, -torch.inf)
    best_match = (match_scores == match_scores.amax(1, keepdim=True)) & (overlap >= HIT_IOU)
    areas = geometry.box_sizes(graph.boxes).prod(-1, keepdim=True)
    containment = geometry.intersection_area(graph.boxes[:, :, None], gt_boxes) / areas  # (E, S, G)

    shape = (len(samples), valid_mask.shape[1])
    labels = Labels(
        instances=torch.full(valid_mask.shape, UNKNOWN),
        nouns=torch.full((len(valid_mask),), UNKNOWN),
        matches=torch.full(shape, UNKNOWN),
        hits=torch.zeros(shape, dtype=torch.long),
        members=torch.zeros(shape),
        target_counts=torch.tensor(
            [UNKNOWN if s.targets is None else len(s.targets) for s in samples]
        ),
        present=torch.tensor([UNKNOWN if s.present is None else float(s.present) for s in samples]),
    )
    phrase_indexes = graph.operands.phrase[graph.entities.operand].tolist()
    for row, (entity, phrase_index) in enumerate(zip(entities, phrase_indexes, strict=True)):
        sample, objects = samples[phrase_index], scene_graph.objects
        indexes = find_instances(entity.noun, objects) if entity.noun else []
        if sample.generated or (sample.nouns_observed and _asserts_all_nouns(sample.entity)):
            labels.nouns[row] = bool(indexes) or not entity.noun or sample.nouns_observed
        is_instance = best_match[row][:, indexes].any(1)
        has_parts = any(objects[index].parent_index is not None for index in indexes)
        if sample.generated and scene_graph.complete and not has_parts and is_instance.any():
            crowds = [index for index in indexes if objects[index].crowd]
            is_ignored = (containment[row][:, crowds] > _CROWD_CONTAINMENT).any(1) | ~valid_mask[
                row
            ]
            labels.instances[row] = is_instance.float().masked_fill(is_ignored, UNKNOWN)
    for index, (sample, root) in enumerate(zip(samples, graph.roots.tolist(), strict=True)):
        if targets := list(sample.targets or ()):
            best_iou, target_index = overlap[root][:, targets].max(1)
            is_member = best_match[root][:, targets].any(1)
            labels.hits[index] = (target_index + 1) * (best_iou >= HIT_IOU)
            labels.members[index] = is_member
            labels.matches[index, is_member] = 1
            if not (sample.generated or sample.entity.conjuncts):
                labels.instances[root, is_member] = 1
        if sample.generated and _is_absolute(sample.entity):
            labels.matches[index, (labels.instances[root] == 1) & (labels.members[index] == 0)] = 0
        if sample.anchor:
            labels.matches[index, best_match[root, :, sample.anchor[0]]] = sample.anchor[1]
    return labels


def _asserts_all_nouns(tree: Entity) -> bool:
    """Return whether `tree` can be true only if each of its nouns is present."""
    return not any(
        entity.exclusions or entity.conjuncts or any(r.negated for r in entity.relations)
        for entity in tree.walk()
    )


def _is_absolute(entity: Entity) -> bool:
    """Return whether `entity` is decided per instance, without comparing instances."""
    is_comparative = any(
        r.preposition.endswith("est") or "just" in r.preposition for r in entity.relations
    )
    return not (is_comparative or entity.selector or entity.zone or entity.conjuncts)


def is_answer_correct(answer: Tensor, hits: Tensor, target_counts: Tensor) -> Tensor:
    """Return (P,) whether `answer` (P, S) has exactly one box for each target."""
    covered = (
        torch.zeros_like(hits[:, :1]).repeat(1, 1 + int(hits.max())).scatter(1, hits * answer, 1)
    )
    return (covered[:, 1:].sum(1) == target_counts) & (answer.sum(1) == target_counts)
