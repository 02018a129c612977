"""Per-phrase and per-object results, for paired comparisons of models."""

from pathlib import Path

import pandas as pd

from refexp.evaluation.evaluator import EvaluationRun
from refexp.evaluation.predictions import get_module_names

OUTCOMES_FILENAME = "outcomes.parquet"


def write_outcomes(run: EvaluationRun, output_directory: Path) -> None:
    rows, names = [], get_module_names(run.predictions)
    for prediction in run.predictions:
        query = prediction.query
        results = {} if query.probe else {"exact": prediction.exact}
        if query.is_single_target:
            results["answer"] = prediction.top_correct
        if prediction.modules is not None:
            results |= {name: prediction.modules.get(name, False) for name in names}
        key = prediction.record.split, query.dataset, prediction.record.id
        rows += [
            (*key, f"{prediction.source}/{name}", float(result), query.kind, query.model_labelled)
            for name, result in results.items()
        ]
    for generation in run.generations:
        key = generation.record.split, generation.dataset, generation.record.id
        decoding = "reranked" if generation.reranked else "greedy"
        rows += [
            (*key, f"{decoding}/{name}", float(value), "", generation.model_labelled)
            for name, value in (
                ("unambiguous", generation.unambiguous),
                ("cider_d", generation.cider_d),
            )
            if value is not None
        ]
    columns = ["split", "dataset", "image", "measure", "value", "kind", "model_labelled"]
    pd.DataFrame(rows, columns=columns).to_parquet(
        output_directory / OUTCOMES_FILENAME, index=False
    )
