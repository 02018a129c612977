"""Candidate sources, which propose boxes when the caller gives none. `SOURCES` registers them."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Protocol

from refexp.config.proposal_filter import ProposalFilterConfig
from refexp.config.vision import Pretrained
from refexp.modeling.detectors import owlvit
from refexp.modeling.detectors.open_vocabulary import OPEN, OpenDetector
from refexp.modeling.extraction.extractor import FeatureSpec
from refexp.modeling.pretrained import WEIGHTS
from refexp.modeling.regions.network import RegionModel
from refexp.structures.candidates import Candidates
from refexp.structures.image_features import ImageFeatures


class ProposerContext(NamedTuple):
    """The trained networks and settings that are available to a source."""

    regions: RegionModel
    open_detector: OpenDetector | None
    selection: ProposalFilterConfig


class CandidateSource(Protocol):
    name: ClassVar[str]  # as in `load(candidates=...)`

    def __init__(self, context: ProposerContext) -> None: ...

    @staticmethod
    def pretrained(spec: FeatureSpec) -> dict[Pretrained, tuple[str, ...]]:
        """Return the files of each network that the source needs in addition to the backbone."""

    def available(self, features: ImageFeatures) -> bool:
        """Return whether `features` has the tensors that `propose` reads."""

    def propose(self, features: ImageFeatures) -> Candidates:
        """Return candidates, best first. They do not depend on any phrase."""


@dataclass(frozen=True)
class OpenSource:
    """The open-vocabulary detector's boxes."""

    name: ClassVar[str] = OPEN
    context: ProposerContext

    @staticmethod
    def pretrained(spec: FeatureSpec) -> dict[Pretrained, tuple[str, ...]]:
        return {spec.open_detector: owlvit.FILES} if spec.open_detector else {}

    def available(self, features: ImageFeatures) -> bool:
        return self.context.open_detector is not None and features.patch_keys is not None

    def propose(self, features: ImageFeatures) -> Candidates:
        assert self.context.open_detector is not None
        return self.context.open_detector.propose(features)


@dataclass(frozen=True)
class DetectorSource:
    """DETR's detections of COCO's classes."""

    name: ClassVar[str] = "detector"
    context: ProposerContext

    @staticmethod
    def pretrained(spec: FeatureSpec) -> dict[Pretrained, tuple[str, ...]]:
        return {spec.detector: WEIGHTS} if spec.detector else {}

    def available(self, features: ImageFeatures) -> bool:
        return features.detections is not None

    def propose(self, features: ImageFeatures) -> Candidates:
        from refexp.modeling.detectors.detr import (
            COCO_CLASSES,  # which needs torchvision, a slow import
        )

        assert features.detections is not None
        boxes, scores, classes = features.detections.tensor_split([4, 5], dim=1)
        return Candidates(
            boxes,
            scores[:, 0] ** self.context.selection.detector_score_power,
            tuple(COCO_CLASSES[index] for index in classes[:, 0].long().tolist()),
            self.name,
            self.context.selection.detector_label_weight,
        )


@dataclass(frozen=True)
class BoxHeadSource:
    """The confident predictions of the bundle's box head."""

    name: ClassVar[str] = "proposals"
    context: ProposerContext

    @staticmethod
    def pretrained(spec: FeatureSpec) -> dict[Pretrained, tuple[str, ...]]:
        return {}

    def available(self, features: ImageFeatures) -> bool:
        return self.context.regions.box_head is not None

    def propose(self, features: ImageFeatures) -> Candidates:
        assert self.context.regions.box_head is not None
        boxes, quality = self.context.regions.box_head.propose(
            features.tokens, self.context.selection
        )
        is_confident = quality > self.context.selection.min_quality
        boxes = features.denormalize_boxes(boxes[is_confident])
        return Candidates(boxes, quality[is_confident], (None,) * len(boxes), self.name)


SOURCES: dict[str, type[CandidateSource]] = {
    source.name: source for source in (OpenSource, DetectorSource, BoxHeadSource)
}


class Proposer:
    """Runs any registered source for one trained model, in both training and inference."""

    def __init__(self, context: ProposerContext) -> None:
        self._sources = {name: source(context) for name, source in SOURCES.items()}

    def available(self, features: ImageFeatures) -> list[str]:
        return [name for name, source in self._sources.items() if source.available(features)]

    def __call__(self, features: ImageFeatures, source: str) -> Candidates:
        candidates = self._sources[source].propose(features)
        return candidates.select([]) if features.blank else candidates
