"""The models that the experiments compare, each as changes to a preset."""

from collections.abc import Sequence
from pathlib import Path

from refexp.config import Config
from refexp.config.loading import load_config
from refexp.errors import InputError
from refexp.project_files import get_project_root

# For two cores and about a thousand images. The joint and MIL rates were chosen on val.
_REDUCED_OVERRIDES = (
    "features.detect=held_out",
    "reward={width: 256, steps: 400, learning_rate: 1.2e-3}",
    "joint={width: 256, steps: 800, learning_rate: 3.6e-3}",
    "mil={width: 256, steps: 1200, batch_images: 4, learning_rate: 0.1}",
)
_EXPRESSION_WEIGHT = {"refcoco+": 0, "refcocog": 0.5}
_EVALUATE_OVERRIDES = ("evaluate={modules_with: [given, detector], lent_phrases: 0, gallery: 0}",)

_NO_MMI = "joint.weights={mmi_object: 0, mmi_expression: 0}"
_NO_LISTENER = ("joint.weights.listener=0", "bundle.decoding.rerank_listener=0")
_NO_REINFORCER = "joint.weights.reinforce=0"
_NO_SPEAKER = (_NO_MMI, _NO_REINFORCER, "joint.weights.likelihood=0", "evaluate.generation=false")
_SPEAKER = (*_NO_LISTENER, _NO_REINFORCER)
_YU_RUNS = {
    "slr": (),
    "baseline": (*_SPEAKER, _NO_MMI, "joint.comparison=false"),
    "baseline-mmi": (*_SPEAKER, "joint.comparison=false"),
    "speaker": (*_SPEAKER, _NO_MMI),
    "speaker-mmi": _SPEAKER,
    "speaker-listener": (_NO_REINFORCER,),
    "speaker-reinforcer": _NO_LISTENER,
    "listener": _NO_SPEAKER,
    "slr-blind": ("joint.appearance=false",),
}
_NAGARAJA_RUNS = {
    "mil": (),
    "mil-likelihood": ("mil.objective=likelihood",),
    "mil-max-margin": ("mil.objective=max_margin",),
    "mil-both-bags": ("mil.objective=both_bags",),
}
_DEFAULT_RUNS = {
    "default": (),
    "default-no-mil": ("bundle.decoding.rescorers=[speaker]", "evaluate.generation=false"),
    "default-no-reinforcer": (_NO_REINFORCER,),
    "default-no-speaker": (*_NO_SPEAKER, "bundle.decoding.rescorers=[mil]"),
}
_LEARNING_RATE_FACTORS = {"slow": 1 / 3, "fast": 3}


def plan_runs(
    data: Path, *, published: bool, overrides: Sequence[str] = (), only: Sequence[str] = ()
) -> dict[str, Config]:
    """Return each run's config. `overrides` apply to every run, before the run's own changes."""
    common_overrides = [*_EVALUATE_OVERRIDES, *overrides]
    paper_overrides = [] if published else list(_REDUCED_OVERRIDES)
    if (weight := _EXPRESSION_WEIGHT.get(data.name)) is not None:
        paper_overrides.append(f"joint.weights.mmi_expression={weight}")

    def load_paper_config(*changes: str) -> Config:
        return load_config(
            get_project_root() / "presets" / "paper.yaml",
            [*paper_overrides, *common_overrides, *changes],
        )

    yu_overrides = ("bundle.decoding.rescorers=[speaker]",)
    nagaraja_overrides = (
        "bundle.decoding={rescorers: [mil], rescored: 1}",
        "evaluate.generation=false",
    )
    runs = {name: load_paper_config(*yu_overrides, *changes) for name, changes in _YU_RUNS.items()}
    runs |= {
        name: load_paper_config(*nagaraja_overrides, *changes)
        for name, changes in _NAGARAJA_RUNS.items()
    }
    for name, factor in _LEARNING_RATE_FACTORS.items():
        joint, mil = runs["slr"].joint.learning_rate, runs["slr"].mil.learning_rate
        runs[f"slr-{name}"] = load_paper_config(
            *yu_overrides, f"joint.learning_rate={factor * joint:.3g}"
        )
        runs[f"mil-{name}"] = load_paper_config(
            *nagaraja_overrides, f"mil.learning_rate={factor * mil:.3g}"
        )
    for name, changes in _DEFAULT_RUNS.items():
        run_overrides = [
            "start.model=scratch",
            *common_overrides,
            "evaluate.modules_with=[given]",
            *changes,
        ]
        runs[name] = load_config(None, run_overrides)

    if unknown := sorted(set(only).difference(runs)):
        raise InputError(f"there is no run {unknown[0]!r}; the runs are {', '.join(runs)}")
    return {name: config.with_data(data) for name, config in runs.items() if name in (only or runs)}
