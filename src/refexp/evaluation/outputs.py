"""Writes the score files that users, DVC and Kubeflow read."""

from pathlib import Path
from statistics import mean
from typing import Any

import pandas as pd

from refexp.evaluation.tables import Scores, iter_comprehension_rows
from refexp.files import write_json


def write_scores(scores: Scores, output_directory: Path) -> None:
    write_json(output_directory / "scores.json", scores)
    write_json(output_directory / "metrics.json", summarize_scores(scores))
    splits = scores["splits"].items()
    accuracy_rows = [
        {
            "name": " ".join([split, *names]),
            **row["accuracy"],
            "model_labelled": row["model_labelled"],
        }
        for split, split_scores in splits
        for names, row in iter_comprehension_rows(split_scores)
        if row["accuracy"]
    ]
    reliability_rows = [
        {"name": f"{split} {source}", **point}
        for split, split_scores in splits
        for source, row in split_scores["overall"].items()
        for point in row["reliability"]
    ]
    pd.DataFrame(accuracy_rows).to_csv(output_directory / "accuracy.csv", index=False)
    pd.DataFrame(reliability_rows).to_csv(output_directory / "reliability.csv", index=False)


def summarize_scores(scores: Scores) -> dict[str, Any]:
    """Return a flat dict of each split's main scores, pooled over its datasets."""
    summary = {"model": scores["model"]}
    for name, split in scores["splits"].items():
        sources = {"given": "given"}
        if scores["candidates"] != "given":
            sources["proposed"] = scores["candidates"]
        for label, source in sources.items():
            for key, suffix in (("accuracy", ""), ("at_start", "_at_start"), ("exact", "_exact")):
                if estimate := split["overall"].get(source, {}).get(key):
                    summary[f"{name}_{label}{suffix}"] = estimate["value"]
        if count := split["overall"]["given"]["model_labelled"]:
            summary[f"{name}_model_labelled"] = count
        ciders = [
            by_decoding["reranked"]["cider_d"] for by_decoding in split["generation"].values()
        ]
        if ciders and None not in ciders:
            summary[f"{name}_cider_d"] = round(mean(ciders), 3)
    return summary
