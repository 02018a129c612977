import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from refexp.experiments import claims
from refexp.experiments.results import Results
from refexp.experiments.runs import plan_runs
from refexp.experiments.tables import render_markdown

RUNS = plan_runs(Path("refcoco"), published=True)


def render_tables(
    directory, dataset, split, measures=("given/answer", "given/speaker"), **speakers
):
    """Render the tables for runs with the given per-phrase correctness, five phrases an image."""
    directories = {name.replace("_", "-"): directory / name for name in speakers}
    for run_directory, is_correct in zip(directories.values(), speakers.values(), strict=True):
        rows = [
            (split, dataset, str(phrase // 5), measure, float(value))
            for measure in measures
            for phrase, value in enumerate(is_correct)
        ]
        run_directory.mkdir()
        (run_directory / "scores.json").write_text(json.dumps({"splits": {}}))
        columns = ["split", "dataset", "image", "measure", "value"]
        pd.DataFrame(rows, columns=columns).to_parquet(run_directory / "outcomes.parquet")
    return render_markdown(Results(directories), {name: RUNS[name] for name in directories})


@pytest.mark.parametrize(
    ("dataset", "split", "phrase_count", "expected_suffix"),
    [
        ("refcoco", "testA", 5657, " [78.95]"),
        ("refcoco+", "testB", 4889, " [59.62]"),
        ("refcoco", "val", 649, ""),
        ("shelves", "testA", 5657, ""),
    ],
)
def test_published_score_appears_only_for_official_split(
    tmp_path, dataset, split, phrase_count, expected_suffix
):
    text = render_tables(tmp_path, dataset, split, slr=np.ones(phrase_count))
    assert f"## {dataset} {split}: {phrase_count:,} phrases" in text
    assert f"reinforcer | speaker | 100.0 (100.0 to 100.0){expected_suffix} |" in text


def test_claims_use_paired_differences(tmp_path):
    base = np.random.default_rng(0).random(500)
    other = np.random.default_rng(1).permutation(base < 0.52)
    is_correct = {"speaker": base < 0.5, "speaker_mmi": base < 0.52, "speaker_listener": base < 0.5}

    text = render_tables(tmp_path, "<b>|", "test", **is_correct, baseline_mmi=other)

    verdicts = {row.split(" | ")[0][2:]: row.split()[-2] for row in text.splitlines() if "|" in row}
    assert verdicts["MMI helps the speaker"] == "held"  # though the two intervals overlap widely
    assert verdicts["The listener helps the speaker"] == "reversed"
    assert verdicts["Comparison features help"] == "noise"
    assert r"## \<b\>\| test" in text


def test_default_ablations_use_answer_measure(tmp_path):
    is_correct = {"default": np.arange(100) % 10 > 1, "default_no_mil": np.arange(100) % 10 > 2}
    measures = ("given/answer", "open/answer")

    text = render_tables(tmp_path, "shelves", "test", measures, **is_correct, slr=np.zeros(100))

    rows = {row[0]: row[1:] for row in (line[2:-2].split(" | ") for line in text.splitlines())}
    assert rows["Without MIL"][rows["Trained"].index("Its own boxes")].startswith("70.0 ")
    assert rows["MIL helps"][0].startswith("+10.0 ")
    assert "paper preset" not in text


def test_every_claim_and_published_figure_names_a_run():
    named = {run for c in (*claims.PAPERS, *claims.DEFAULT) for run, _ in (c.better, c.worse)}
    assert named | set(Results({})._published["figures"]) <= set(RUNS)
