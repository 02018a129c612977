"""The `evaluate` stage: score the bundle on val and every test split, and write the report."""

from pathlib import Path

from refexp.config.evaluation import EvaluateConfig
from refexp.data.dataset import open_dataset
from refexp.data.synthetic.phrases import add_generated_phrases
from refexp.evaluation.evaluator import evaluate_model
from refexp.evaluation.outcomes import write_outcomes
from refexp.evaluation.outputs import write_scores
from refexp.evaluation.predictions import predict_records
from refexp.evaluation.queries import build_dataset_queries
from refexp.evaluation.report import write_report
from refexp.evaluation.scores import compute_scores
from refexp.inference.model import Model
from refexp.modeling.extraction.store import FeatureStore
from refexp.stages.start import get_parent_directory


def evaluate(
    config: EvaluateConfig,
    *,
    dataset: Path,
    features: Path,
    start: Path,
    bundle: Path,
    output_directory: Path,
) -> None:
    data, store = add_generated_phrases(open_dataset(dataset)), FeatureStore(features)
    splits = [name for name in data.splits if name != "train"]
    run = evaluate_model(Model.load(bundle, mode=config.mode), data, splits, config, store=store)
    if parent := get_parent_directory(start):
        proposer = run.bundle.manifest.candidates
        queries = {record.id: build_dataset_queries(record) for record in run.records}
        run.at_start = predict_records(
            Model.load(parent, mode=config.mode), run.records, queries, proposer, store
        )
    scores = compute_scores(run, config)
    write_scores(scores, output_directory)
    write_outcomes(run, output_directory)
    write_report(run, scores, config, output_directory / "report.html")
