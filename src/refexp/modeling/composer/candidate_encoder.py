"""Computes `CandidateFeatures` from candidate boxes, for training and inference."""

from dataclasses import dataclass, replace

import torch

from refexp.modeling.backbones.base import Backbone
from refexp.modeling.composer.candidate_features import CandidateFeatures, build_candidate_features
from refexp.modeling.composer.config import FeatureConfig
from refexp.modeling.detectors.open_vocabulary import OpenDetector
from refexp.modeling.regions.encoder import RegionEncoder
from refexp.structures.candidates import GIVEN, Candidates
from refexp.structures.image_features import ImageFeatures

_VIEW_NAMES = ("object", "top", "middle", "bottom", "attention")


@dataclass(frozen=True)
class CandidateEncoder:
    backbone: Backbone
    encoder: RegionEncoder
    detector: OpenDetector
    config: FeatureConfig

    @torch.no_grad()
    def __call__(self, features: ImageFeatures, candidates: Candidates) -> CandidateFeatures:
        """Encode `candidates`. Detector features are zero unless the origin is given or open."""
        views = self.encoder.views(self.backbone, features, candidates.boxes)
        dense = candidates.dense
        if dense is None and candidates.origin == GIVEN:
            dense = self.detector.predict_dense(features)
        return build_candidate_features(
            features,
            dense,
            self.detector.bank,
            self.detector.class_names,
            boxes=features.normalize_boxes(candidates.boxes),
            views=views[:, [self.backbone.view_names.index(name) for name in _VIEW_NAMES]],
            scores=candidates.scores,
            given=candidates.origin == GIVEN,
            config=self.config,
        )

    def encode_with_landmarks(
        self, features: ImageFeatures, candidates: Candidates
    ) -> CandidateFeatures:
        """Encode `candidates`, and append proposals as landmarks if the boxes were given.

        Given boxes rarely include landmarks such as the hat in "the man in a hat".
        """
        if candidates.origin != GIVEN:
            return self(features, candidates)
        proposals = self.detector.propose(features)
        pool = self(features, replace(candidates, dense=proposals.dense))
        return pool.append_landmarks(self(features, proposals), self.config)
