"""Builds scene graphs from labeled boxes, with model-labelled colors and parts."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

import torch
from torch import Tensor
from torchvision.ops import nms

from refexp.data.synthetic.category_phrases import normalize_category
from refexp.data.synthetic.query_sampler import SceneGraph
from refexp.language.en.nouns import PARTS, get_category_names
from refexp.modeling.composer.candidate_features import CandidateFeatures, compute_patch_logits
from refexp.modeling.features.colors import COLORS
from refexp.modeling.text.embeddings import TextEmbedder
from refexp.records import Record
from refexp.structures import geometry
from refexp.structures.spatial_predicates import SceneObject

_CONFIDENT_PART_LOGIT, _POSSIBLE_PART_LOGIT = -2.6, -3.6  # detector logits
_MIN_PARENT_AREA = 0.03  # fraction of the image
_ABSENT_NOUNS_PER_IMAGE = 12  # sampled from the dataset's classes


def build_scene_graph(
    record: Record,
    given: CandidateFeatures,
    proposed: CandidateFeatures,
    lexicon: TextEmbedder,
    classes: Sequence[str],
    rng: Random,
) -> SceneGraph:
    nouns = [normalize_category(region.category) for region in record.regions]
    objects = [
        SceneObject(region.box, get_category_names(noun), crowd=region.crowd)
        for region, noun in zip(record.regions, nouns, strict=True)
    ]
    for index, (confident, possible) in enumerate(_predict_colors(given, lexicon)):
        if nouns[index] != "person":
            objects[index] = replace(objects[index], color=confident, possible_colors=possible)
    absent_nouns = (
        _sample_absent_nouns(objects, proposed, lexicon, classes, rng) if record.complete else []
    )
    pixels = torch.tensor([record.width, record.height] * 2)
    for noun, parent_index, box in _detect_parts(nouns, given, proposed, lexicon):
        x_min, y_min, x_max, y_max = (box * pixels).tolist()
        objects.append(
            SceneObject((x_min, y_min, x_max, y_max), frozenset([noun]), parent_index=parent_index)
        )
        nouns.append(noun)
    image_scale = (record.width * record.height) ** 0.5
    return SceneGraph(
        objects, nouns, image_scale, record.complete and all(nouns), absent_nouns, COLORS
    )


def _predict_colors(
    pool: CandidateFeatures, lexicon: TextEmbedder
) -> list[tuple[str | None, frozenset[str]]]:
    """Return each box's color, if the pixels and a network agree, and its possible colors."""
    bank = lexicon.bank
    network_scores = [
        pool.pooled_key[:, :-1] @ bank.color_queries.T,
        pool.views[:, 0] @ bank.color_vectors.T,
    ]
    colors = []
    for detector, backbone, fractions in zip(
        *(scores.argmax(1).tolist() for scores in network_scores),
        pool.color_fractions[:, 0].tolist(),
        strict=True,
    ):
        confident = [
            c
            for c in {detector, backbone}
            if fractions[c] > (0.15 if detector == backbone else 0.55)
        ]
        possible = {
            c for c, fraction in enumerate(fractions) if fraction > (0.35 if confident else 0.1)
        }
        possible |= {*confident} or {detector, backbone}
        colors.append(
            (COLORS[confident[0]] if confident else None, frozenset(COLORS[c] for c in possible))
        )
    return colors


def _detect_parts(
    nouns: Sequence[str],
    given: CandidateFeatures,
    proposed: CandidateFeatures,
    lexicon: TextEmbedder,
) -> list[tuple[str, int, Tensor]]:
    """Return (name, parent index, box) of parts detected once, inside exactly one parent."""
    names = sorted({part for noun in nouns for part in PARTS.get(noun, ())})
    if not (names and len(proposed.boxes)):
        return []
    logits = compute_patch_logits(proposed.pooled_key, lexicon.embed_queries(names))  # (N, parts)
    area, parent_area = (geometry.box_sizes(pool.boxes).prod(-1) for pool in (proposed, given))
    inside = geometry.intersection_area(proposed.boxes[:, None], given.boxes) / area[:, None] > 0.8
    inside &= area[:, None] < 0.6 * parent_area
    parts = []
    for column in (logits.amax(0) > _CONFIDENT_PART_LOGIT).nonzero()[:, 0].tolist():
        name, scores = names[column], logits[:, column]
        detections = nms(proposed.boxes, scores, 0.3)
        detections = detections[scores[detections] > _POSSIBLE_PART_LOGIT]
        owners = inside[detections] & torch.tensor([name in PARTS.get(noun, ()) for noun in nouns])
        for parent_index in (
            ((owners.sum(0) == 1) & (parent_area > _MIN_PARENT_AREA)).nonzero()[:, 0].tolist()
        ):
            row = owners[:, parent_index].nonzero()[0, 0]
            if owners[row].sum() == 1 and scores[detections[row]] > _CONFIDENT_PART_LOGIT:
                parts.append((name, parent_index, proposed.boxes[detections[row]]))
    return parts


def _sample_absent_nouns(
    objects: Sequence[SceneObject],
    proposed: CandidateFeatures,
    lexicon: TextEmbedder,
    classes: Sequence[str],
    rng: Random,
) -> list[str]:
    """Sample absent classes, weighted by detector score, and a few names from the bank."""
    present_nouns = {name for instance in objects for name in instance.names}
    absent_classes = [name for name in classes if name not in present_nouns]
    if not (absent_classes and len(proposed.pooled_key)):
        return absent_classes
    max_logits = (
        compute_patch_logits(proposed.pooled_key, lexicon.embed_queries(absent_classes))
        .amax(0)
        .clamp(max=-3)
    )
    sampled = rng.choices(
        absent_classes, (0.8 * max_logits).softmax(0).tolist(), k=_ABSENT_NOUNS_PER_IMAGE
    )
    sampled = [
        rng.choice([name] * 6 + sorted(get_category_names(name) - present_nouns)[:3])
        for name in sampled
    ]
    return sampled + [
        name for name in rng.choices(lexicon.bank.names, k=3) if name not in present_nouns
    ]
