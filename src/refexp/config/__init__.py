"""Typed settings: one section a stage."""

from pathlib import Path
from typing import Self

from refexp.config.base import BaseConfig
from refexp.config.data import PrepareConfig
from refexp.config.evaluation import EvaluateConfig, GateConfig
from refexp.config.open_vocabulary import ClassesConfig, ComposerConfig, ParserConfig
from refexp.config.serving import DeployConfig, PackageConfig
from refexp.config.training import (
    BundleConfig,
    JointConfig,
    MilConfig,
    ProposalsConfig,
    RewardConfig,
)
from refexp.config.vision import FeaturesConfig, StartConfig, VocabularyConfig


class Config(BaseConfig):
    """The whole of `params.yaml`."""

    prepare: PrepareConfig = PrepareConfig()
    start: StartConfig = StartConfig()
    features: FeaturesConfig = FeaturesConfig()
    vocabulary: VocabularyConfig = VocabularyConfig()
    classes: ClassesConfig = ClassesConfig()
    parser: ParserConfig = ParserConfig()
    proposals: ProposalsConfig = ProposalsConfig()
    composer: ComposerConfig = ComposerConfig()
    reward: RewardConfig = RewardConfig()
    joint: JointConfig = JointConfig()
    mil: MilConfig = MilConfig()
    bundle: BundleConfig = BundleConfig()
    evaluate: EvaluateConfig = EvaluateConfig()
    gate: GateConfig = GateConfig()
    package: PackageConfig = PackageConfig()
    deploy: DeployConfig = DeployConfig()

    def with_data(self, data: Path) -> Self:
        return self.model_copy(update={"prepare": self.prepare.model_copy(update={"data": data})})
