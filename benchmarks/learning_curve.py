"""What fine-tuning on a few boxed photographs gains, on a dataset's own test split.

python -m benchmarks.learning_curve DATA DIRECTORY
"""

from dataclasses import replace
from pathlib import Path
from random import Random

import typer

import refexp
from refexp.config.evaluation import EvaluateConfig
from refexp.config.loading import load_config
from refexp.data.dataset import open_dataset, write_dataset
from refexp.data.synthetic.phrases import add_generated_phrases
from refexp.evaluation.evaluator import evaluate_model
from refexp.evaluation.scores import compute_scores
from refexp.modeling.extraction.store import FeatureStore
from refexp.stages.registry import STAGES_BY_NAME, get_stages_through
from refexp.stages.run import run_stage

SIZES = (0, 10, 30, None)  # training photographs; None is all of them
SHARED = ("prepare", "validate", "start", "features")
SCORES = ("exact", "lone_found", "all_f1", "missing_absent")


def main(data: Path, directory: Path) -> None:
    """Reuses the features of `refexp train DATA --out DIRECTORY`, if they exist."""
    config, evaluate_config = (
        load_config(None, [f"prepare.data={data}"]),
        EvaluateConfig(generation=False),
    )
    for name in () if (directory / "features").exists() else SHARED:
        run_stage(STAGES_BY_NAME[name], config, directory)
    dataset, store = open_dataset(directory / "dataset"), FeatureStore(directory / "features")
    train = Random(0).sample(dataset.split("train"), len(dataset.split("train")))
    for size in SIZES:
        run = directory / f"curve-{size}"
        if size != 0:
            records = train[:size] + dataset.split("val")
            write_dataset(replace(dataset, records=records), run / "dataset")
            for stage in get_stages_through("bundle")[len(SHARED) :]:
                run_stage(
                    stage, config, run, start=directory / "start", features=directory / "features"
                )
        model = refexp.load(None if size == 0 else run / "bundle")
        evaluation = evaluate_model(
            model,
            add_generated_phrases(dataset),
            ["test"],
            evaluate_config,
            sources=["open"],
            store=store,
        )
        scores = compute_scores(evaluation, evaluate_config)["splits"]["test"]["overall"]["open"]
        print(
            len(train[:size]),
            {name: round(scores[name]["value"], 3) for name in SCORES},
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
