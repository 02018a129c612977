"""The frozen detectors, by the `model_type` in their config.json."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from refexp.errors import InputError
from refexp.modeling.backbones.base import read_model_type
from refexp.modeling.detectors.base import Detector, PatchDetector
from refexp.modeling.detectors.owlv2 import OwlV2
from refexp.modeling.detectors.owlvit import OwlVit
from refexp.modeling.pretrained import get_shared_network

if TYPE_CHECKING:
    from refexp.modeling.extraction.extractor import FeatureSpec

type Builder[DetectorT] = Callable[[Path, torch.device, FeatureSpec], DetectorT]


def _build_owlvit(directory: Path, device: torch.device, spec: FeatureSpec) -> PatchDetector:
    return get_shared_network(OwlVit, directory, device, spec.open_detector_size)


def _build_owlv2(directory: Path, device: torch.device, spec: FeatureSpec) -> PatchDetector:
    return get_shared_network(OwlV2, directory, device, spec.open_detector_size)


def _build_detr(directory: Path, device: torch.device, spec: FeatureSpec) -> Detector[torch.Tensor]:
    from refexp.modeling.detectors.detr import Detr  # needs torchvision, a slow import

    return Detr(directory, device, spec.detr)


# The values that `features.open_detector` and `features.detector` accept.
OPEN_DETECTORS: dict[str, Builder[PatchDetector]] = {"owlvit": _build_owlvit, "owlv2": _build_owlv2}
COCO_DETECTORS: dict[str, Builder[Detector[torch.Tensor]]] = {"detr": _build_detr}
DETECTORS: dict[str, Builder[Detector[Any]]] = {**OPEN_DETECTORS, **COCO_DETECTORS}


def get_builder[BuilderT](builders: dict[str, BuilderT], directory: Path, key: str) -> BuilderT:
    """Return the entry of `builders` for the model in `directory`, named by the setting `key`."""
    if (model_type := read_model_type(directory)) not in builders:
        raise InputError(
            f"{key} names a model of type {model_type}, and must be one of {', '.join(builders)}. "
            "To use any other detector, pass its boxes and labels to `encode`"
        )
    return builders[model_type]
