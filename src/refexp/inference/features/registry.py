"""Every feature provider. A later one overrides an earlier one's column of the same name."""

from collections.abc import Sequence

from refexp.config.calibration import VerifierConfig
from refexp.inference.context import SceneContext
from refexp.inference.features.base import FeatureProvider, Features, Query
from refexp.inference.features.crops import CropFeatures
from refexp.inference.features.ensemble import EnsembleFeatures
from refexp.inference.features.ocr import OcrFeatures
from refexp.inference.features.phrase import PhraseFeatures
from refexp.inference.features.tree import TreeFeatures

PROVIDERS: list[type[FeatureProvider]] = [
    TreeFeatures,
    EnsembleFeatures,
    PhraseFeatures,
    CropFeatures,
    OcrFeatures,
]


class ProviderGroup:
    """The providers of one pass, on one scene."""

    def __init__(self, context: SceneContext, config: VerifierConfig, *, verifies: bool) -> None:
        self.providers = [cls(context, config) for cls in PROVIDERS if cls.verifies == verifies]

    def compute_features(self, queries: Sequence[Query]) -> list[Features]:
        outputs = (provider.compute_features(queries) for provider in self.providers)
        return [Features.merge(parts) for parts in zip(*outputs, strict=True)]
