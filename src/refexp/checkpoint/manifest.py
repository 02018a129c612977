"""The schemas of a bundle's manifest and training history."""

from typing import Annotated

from pydantic import Field

from refexp.config.base import BaseConfig
from refexp.config.calibration import Calibration, VerifierConfig
from refexp.config.detectors import SegmenterConfig
from refexp.config.generation import GenerationConfig
from refexp.config.proposal_filter import ProposalFilterConfig
from refexp.config.training import InferenceConfig
from refexp.config.vision import Pretrained
from refexp.modeling.extraction.extractor import FeatureSpec

FORMAT_VERSION = 3
MANIFEST, HISTORY = "manifest.json", "training.json"
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]  # excludes paths outside the bundle


class Manifest(BaseConfig):
    """Every setting that affects an answer, so that one id always means the same answers."""

    format_version: int = FORMAT_VERSION
    features: FeatureSpec
    candidates: str  # the default candidate source; "given" if the model has none
    proposal_filter: ProposalFilterConfig
    segmenter: SegmenterConfig = SegmenterConfig()
    calibration: dict[str, Calibration]  # for each source of candidates
    verifier: VerifierConfig | None = None  # None: both modes run a single pass
    decoding: InferenceConfig
    generation: GenerationConfig = GenerationConfig()
    parser_encoder: Pretrained | None = None  # whose word embeddings the parser reads
    in_domain_nouns: tuple[str, ...] = ()  # nouns for which the ensemble is fused with the composer
    checksums: dict[FileName, str]  # of each of the bundle's other files


class History(BaseConfig):
    """The provenance of the weights."""

    started_from: str | None  # the id of the bundle that was fine-tuned
    images: list[str]  # SHA-256 of each training photograph, its ancestors' included
    # By SHA-256. Images of older bundles have none.
    perceptual_hashes: dict[str, str] = Field(default_factory=dict)
    curves: dict[str, list[dict[str, float]]]  # for each stage, one row a validation
