"""Fitting the linear probe that predicts a region's category."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_iou

from refexp.config.proposal_filter import ProposalFilterConfig
from refexp.data.synthetic.category_phrases import normalize_category
from refexp.modeling.backbones.base import Backbone
from refexp.modeling.extraction.store import FeatureStore
from refexp.modeling.regions.network import RegionModel
from refexp.progress import track
from refexp.records import Record
from refexp.training.candidates import load_features_and_boxes

FOLDS = 4
_MAX_IMAGES = 4_000
_WEIGHT_PENALTY = 0.03  # L2 penalty on the distance from the starting weights
_WEIGHT_SCALE = 10.0  # unit vectors need large weights; this preconditions L-BFGS


@torch.no_grad()
def fit_probes(
    model: RegionModel, backbone: Backbone, store: FeatureStore, train_records: Sequence[Record]
) -> dict[str, nn.Linear]:
    """Fit the model's probe, and return a cross-validation probe for each record id used.

    The listener then trains on held-out predictions, whose error rate matches inference.
    """
    encoder, used = model.encoder, train_records[:: 1 + len(train_records) // _MAX_IMAGES]
    vectors, labels = [], []
    for index, record in enumerate(track(used, "categories", len(used))):
        features, boxes = load_features_and_boxes(record, store, backbone.device)
        ids = [encoder.category_ids.get(normalize_category(r.category), -1) for r in record.regions]
        if model.box_head:  # the weakest background proposal is an example of OTHER_CATEGORY
            proposals = features.denormalize_boxes(
                model.box_head.propose(features.tokens, ProposalFilterConfig())[0]
            )
            background = proposals[box_iou(proposals, boxes).amax(1) < 0.02][-1:]
            boxes, ids = torch.cat([boxes, background]), ids + [0] * len(background)
        views = encoder.views(backbone, features, boxes)
        vectors.append(encoder.compute_probe_features(backbone, views, features, boxes))
        labels += [(category, index % FOLDS) for category in ids]
    vector = torch.cat(vectors)
    category, fold = torch.tensor(labels, device=vector.device).T
    masks = [(category >= 0) & (fold != left_out) for left_out in range(FOLDS + 1)]
    *folds, encoder.probe = [fit_probe(encoder.probe, vector[m], category[m]) for m in masks]
    return {record.id: folds[index % FOLDS] for index, record in enumerate(used)}


def fit_probe(start: nn.Linear, vectors: Tensor, categories: Tensor) -> nn.Linear:
    """Logistic regression from `vectors` (M, D) to `categories` (M,), staying near `start`."""
    probe = copy.deepcopy(start).requires_grad_(False)
    if not (categories > 0).any():
        return probe
    weight_delta = torch.zeros_like(probe.weight, requires_grad=True)
    bias_delta = torch.zeros_like(probe.bias, requires_grad=True)
    initial = probe(vectors)
    optimizer = torch.optim.LBFGS(
        [weight_delta, bias_delta], max_iter=30, line_search_fn="strong_wolfe"
    )

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        error = F.cross_entropy(
            initial + F.linear(vectors, _WEIGHT_SCALE * weight_delta, bias_delta),
            categories,
            reduction="sum",
        )
        penalty = (
            _WEIGHT_PENALTY * (_WEIGHT_SCALE * weight_delta).square().sum()
            + bias_delta.square().sum()
        )
        total = (error + penalty) / len(categories)
        total.backward()
        return total

    with torch.enable_grad():
        optimizer.step(compute_loss)
    probe.weight.add_(_WEIGHT_SCALE * weight_delta.detach())
    probe.bias.add_(bias_delta.detach())
    return probe
