import csv
import json
import re
from dataclasses import replace

import pandas as pd
import pytest

from refexp.config import EvaluateConfig
from refexp.data.dataset import Dataset, open_dataset, write_dataset
from refexp.evaluation.tables import SUMMARY_TABLES, build_split_tables
from refexp.stages.evaluate import evaluate

FAST_CONFIG = EvaluateConfig(meteor=False, gallery=3)


def run_evaluate(tiny_run, output_directory, config=FAST_CONFIG, **directories):
    defaults = {name: tiny_run / name for name in ("dataset", "features", "start", "bundle")}
    evaluate(config, **defaults | directories, output_directory=output_directory)
    return json.loads((output_directory / "scores.json").read_bytes())


@pytest.fixture(scope="module")
def output_directory(tiny_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("evaluation")
    run_evaluate(tiny_run, directory)
    return directory


def test_accuracy_matches_public_api(output_directory, tiny_run, tiny_model):
    is_correct = []
    for record in open_dataset(tiny_run / "dataset").split("test"):
        scene = tiny_model.encode(record.image, [region.box for region in record.regions])
        is_correct += [scene.find(p.text).ranking[0].index == p.target for p in record.phrases]
    expected = pytest.approx(sum(is_correct) / len(is_correct), abs=1e-4)

    given = json.loads((output_directory / "scores.json").read_bytes())["splits"]["test"][
        "overall"
    ]["given"]
    with (output_directory / "accuracy.csv").open() as file:
        plotted = {row["name"]: float(row["value"]) for row in csv.DictReader(file)}

    assert (given["accuracy"]["value"], given["accuracy"]["count"]) == (expected, len(is_correct))
    assert given["modules"]["ensemble"]["value"] == expected
    assert json.loads((output_directory / "metrics.json").read_bytes())["test_given"] == expected
    assert plotted["test scenes given"] == expected


def test_evaluate_is_deterministic(output_directory, tiny_run, tmp_path):
    run_evaluate(tiny_run, tmp_path)

    for path in output_directory.iterdir():
        assert (tmp_path / path.name).read_bytes() == path.read_bytes(), path.name


def test_report_is_self_contained(output_directory):
    page = (output_directory / "report.html").read_text(encoding="utf-8")
    links = re.findall(r'(?:src|href)="([^"]*)"', page)

    assert all(link.startswith(("data:image/jpeg", "#")) for link in links)
    assert sum(link.startswith("data:") for link in links) >= 9
    assert "<polyline" in page and "<circle" in page


def test_starting_model_is_scored_on_same_images(tiny_run, tiny_model, tmp_path):
    tiny_model.bundle.copy_to(tmp_path / "start" / "bundle")
    config = EvaluateConfig(generation=False, max_images=3, modules_max_boxes=1)

    scores = run_evaluate(tiny_run, tmp_path / "out", config, start=tmp_path / "start")

    test = scores["splits"]["test"]
    assert (test["images"], test["generation"], test["overall"]["given"]["modules"]) == (3, {}, {})
    for source_scores in test["overall"].values():
        assert (source_scores["at_start"], source_scores["exact_at_start"]) == (
            source_scores["accuracy"],
            source_scores["exact"],
        )
    assert any(note.startswith("3 of the 6 test images") for note in scores["notes"])


def test_edge_case_data_is_scored_with_warnings(tiny_run, tmp_path):
    first, second, third = open_dataset(tiny_run / "dataset").split("train")[:3]
    markup_phrase = replace(first.phrases[0], text="<script>\r\n=SUM(A1)", source="<i>mine</i>")
    markup_phrase = replace(markup_phrase, kind="<i>kind</i>")
    markup_phrase = replace(markup_phrase, targets=(0,), context=None)
    absent = replace(markup_phrase, targets=(), context=None, source="other")
    first = replace(first, regions=first.regions[:1], complete=False)
    records = [
        replace(first, split="testA", phrases=(markup_phrase, absent)),
        replace(second, split="testB", regions=(), phrases=(absent,)),
        replace(third, split="testA", image=None),
    ]
    write_dataset(Dataset(records), tmp_path / "data")

    scores = run_evaluate(tiny_run, tmp_path / "out", dataset=tmp_path / "data")

    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and "<i>" not in page
    notes, splits = " ".join(scores["notes"]), scores["splits"]
    assert "trained on 1 of the 1 testA images" in notes and "only the objects referred to" in notes
    assert splits["testA"]["overall"]["given"]["lent_absent"] is None
    assert splits["testB"]["overall"]["given"]["accuracy"] is None
    assert splits["testB"]["overall"]["given"]["no_target_absent"]["value"] == 1


def test_missing_class_scores_match_public_api(tiny_run, tiny_model, tmp_path):
    first, second = open_dataset(tiny_run / "dataset").split("test")[:2]
    relabelled = [
        replace(record, regions=tuple(replace(r, category=name) for r in record.regions))
        for record, name in ((first, "circle"), (second, "<b>Square"))
    ]
    write_dataset(Dataset(relabelled), tmp_path / "data")
    status = tiny_model.encode(second.image).find("circle").status

    scores = run_evaluate(
        tiny_run, tmp_path, EvaluateConfig(generation=False), dataset=tmp_path / "data"
    )

    test = scores["splits"]["test"]
    circle = test["classes"]["proposals"]["circle"]
    assert circle["missing_absent"]["value"] == (status == "absent")
    assert circle["missing_found"]["value"] == (status == "found")
    assert circle["all_f1"]["count"] >= len(first.regions)
    table = build_split_tables(test)["classes"]
    assert "classes" in SUMMARY_TABLES and "proposals" in table.title
    assert [names for names, _ in table.rows] == [["(all)"], ["b square"], ["circle"]]
    assert table.title in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_model_labeled_scores_are_flagged(tiny_run, tmp_path):
    record = open_dataset(tiny_run / "dataset").split("test")[0]
    one = replace(record.phrases[0], kind="name", model_labelled=True)
    both = replace(one, text="both", targets=(0, 1), kind="plural", context=None)
    records = [
        replace(record, phrases=(one, both)),
        replace(record, split="val", phrases=(replace(one, model_labelled=False),)),
    ]
    write_dataset(Dataset(records), tmp_path / "data")

    scores = run_evaluate(tiny_run, tmp_path, dataset=tmp_path / "data")

    test, val = scores["splits"]["test"], scores["splits"]["val"]
    given, tables = test["datasets"]["scenes"]["given"], build_split_tables(test)
    assert (given["model_labelled"], given["kinds"]["plural"]["model_labelled"]) == (2, 1)
    assert test["generation"]["scenes"]["greedy"]["model_labelled"] == 1
    assert [names for names, _ in tables["kinds"].rows] == [["name", "1"], ["plural", "1"]]
    assert all("model-labelled" in t.title for key, t in tables.items() if "classes" not in key)
    assert not any("model-labelled" in table.title for table in build_split_tables(val).values())
    assert any("2 of the 2 test phrases of scenes are model-l" in note for note in scores["notes"])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Precision@1, boxes: given (model-labelled)" in page
    assert json.loads((tmp_path / "metrics.json").read_bytes())["test_model_labelled"] == 2
    outcomes = pd.read_parquet(tmp_path / "outcomes.parquet")
    assert (outcomes["model_labelled"] == (outcomes["split"] == "test")).all()
