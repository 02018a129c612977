"""The stage graph. DVC, Kubeflow and `refexp train` all run these functions.

After changing it, `make generate` rewrites dvc.yaml and components/stages.py.
"""

from dataclasses import dataclass
from typing import Literal

from refexp.config import Config
from refexp.config.base import BaseConfig


@dataclass(frozen=True)
class Stage:
    """`function(config.<name>, **inputs, output_directory=...)`, on earlier outputs."""

    name: str  # also the name of its config section, if it has one
    description: str
    function: str  # "module:name" in this package, imported only when it runs
    output: str  # its directory, and the keyword under which later stages receive it
    inputs: tuple[str, ...] = ()
    after: tuple[str, ...] = ()  # outputs that must exist first, but are not read
    external_inputs: tuple[str, ...] | None = None  # DVC deps outside the pipeline, if it reads any
    reports: tuple[str, ...] = ("metrics.json",)  # files of its output for DVC and Kubeflow to show
    artifact: Literal["Artifact", "Dataset", "Model"] = "Model"  # its output's type in Kubeflow
    gpu: bool = True  # whether it runs a network
    resumable: bool = False  # whether it takes `work_directory`, which persists after a kill
    cached: bool = True  # whether DVC keeps and shares its output

    @property
    def module(self) -> str:
        return f"refexp.stages.{self.function.partition(':')[0]}"

    @property
    def has_config(self) -> bool:
        return self.name in Config.model_fields

    @property
    def has_external_inputs(self) -> bool:
        return self.external_inputs is not None

    def get_config(self, config: Config) -> BaseConfig | None:
        return getattr(config, self.name) if self.has_config else None


def _create_trainer_stage(
    name: str, description: str, function: str, inputs: tuple[str, ...]
) -> Stage:
    reports = ("metrics.json", "curves.csv")
    return Stage(name, description, function, name, inputs, reports=reports, resumable=True)


_TRAINER_INPUTS = ("dataset", "vocabulary", "candidates", "start")
_EVALUATION_INPUTS = ("dataset", "features", "start", "bundle")

STAGES = (
    Stage(
        "prepare",
        "Read the data into one self-contained dataset.",
        "prepare:prepare",
        "dataset",
        external_inputs=("${prepare.data}",),
        artifact="Dataset",
        gpu=False,
    ),
    Stage(
        "validate",
        "Check the dataset with Great Expectations.",
        "validate:validate",
        "validation",
        ("dataset",),
        artifact="Artifact",
        gpu=False,
    ),
    Stage(
        "start",
        "Copy the model to fine-tune.",
        "start:copy_start",
        "start",
        external_inputs=("src/refexp/starter",),
        gpu=False,
    ),
    Stage(
        "features",
        "Run the frozen networks on every image.",
        "features:extract_features",
        "features",
        ("dataset",),
        after=("validation",),
        artifact="Dataset",
        resumable=True,
    ),
    Stage(
        "vocabulary",
        "Choose the words, and embed them.",
        "vocabulary:build_vocabulary",
        "vocabulary",
        ("dataset", "start"),
        after=("validation",),
    ),
    _create_trainer_stage(
        "classes",
        "Teach the open detector the dataset's class names.",
        "open_vocabulary:train_classes",
        ("dataset", "features", "vocabulary", "start"),
    ),
    _create_trainer_stage(
        "parser",
        "Keep or train the parser of phrases.",
        "open_vocabulary:train_parser",
        ("dataset", "classes", "start"),
    ),
    Stage(
        "proposals",
        "Train the box head, and store every candidate box.",
        "proposals:train_proposals",
        "candidates",
        ("dataset", "features", "vocabulary", "classes", "start"),
        reports=("metrics.json", "curves.csv"),
        artifact="Dataset",
        resumable=True,
    ),
    _create_trainer_stage(
        "composer",
        "Keep or train the composer, which answers a parsed phrase.",
        "open_vocabulary:train_composer",
        (*_TRAINER_INPUTS, "features", "classes", "parser"),
    ),
    _create_trainer_stage(
        "reward", "Train the reinforcer's reward model.", "trainers:train_reward", _TRAINER_INPUTS
    ),
    _create_trainer_stage(
        "joint",
        "Train speaker and listener together.",
        "trainers:train_joint",
        (*_TRAINER_INPUTS, "reward"),
    ),
    _create_trainer_stage(
        "mil", "Train the model of context between objects.", "trainers:train_mil", _TRAINER_INPUTS
    ),
    Stage(
        "bundle",
        "Fit the ensemble on val, and write the model directory.",
        "bundle:make_bundle",
        "bundle",
        (*_TRAINER_INPUTS, "features", "classes", "parser", "composer", "reward", "joint", "mil"),
    ),
    Stage(
        "evaluate",
        "Score val and the test splits, and write the report.",
        "evaluate:evaluate",
        "evaluation",
        _EVALUATION_INPUTS,
        reports=("metrics.json", "accuracy.csv", "reliability.csv", "report.html"),
        artifact="Artifact",
    ),
    Stage(
        "gate",
        "Promote the bundle to champion, if it is good enough.",
        "gate:gate",
        "gate",
        _EVALUATION_INPUTS,
        after=("evaluation",),
        external_inputs=(),  # the champion
        reports=(),
        artifact="Artifact",
        cached=False,  # or a pass could be replayed against a newer champion
    ),
    Stage(
        "package",
        "Make TorchServe's model store.",
        "package:package",
        "package",
        ("bundle", "gate"),
        external_inputs=("model_handlers",),
        reports=(),
        gpu=False,
        cached=False,  # it is mostly the pretrained networks, and takes seconds to make again
    ),
    Stage(
        "deploy",
        "Roll a cluster's endpoints to the package.",
        "deploy:deploy",
        "deployment",
        ("package", "gate"),
        external_inputs=(),  # the cluster
        reports=(),
        artifact="Artifact",
        gpu=False,
    ),
)

STAGES_BY_NAME = {stage.name: stage for stage in STAGES}
STAGES_BY_OUTPUT = {stage.output: stage for stage in STAGES}


def get_stages_through(name: str) -> tuple[Stage, ...]:
    return STAGES[: STAGES.index(STAGES_BY_NAME[name]) + 1]
