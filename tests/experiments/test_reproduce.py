from pathlib import Path

import pytest
from ruamel.yaml import YAML

import refexp
from refexp.cli import main
from refexp.data.dataset import open_dataset
from refexp.errors import InputError
from refexp.experiments.pipeline import lock_output_directory, write_pipeline
from refexp.experiments.runs import plan_runs


def test_runs_share_every_stage_that_they_can(tmp_path):
    write_pipeline(plan_runs(Path("refcoco"), published=False), tmp_path)
    stages = YAML(typ="safe").load(tmp_path / "dvc.yaml")["stages"]
    counts = {name: len(stage["foreach"]) for name, stage in stages.items()}
    expected = {"prepare": 1, "features": 2, "reward": 2, "joint": 14, "mil": 7, "evaluate": 21}
    assert counts.items() >= expected.items()


def test_the_published_settings_and_the_datasets_weight_are_used():
    runs = plan_runs(Path("data/refcoco+"), published=True, overrides=["joint.seed=4"])
    joint, mil = runs["slr"].joint, runs["mil-both-bags"].mil
    assert (joint.width, joint.steps, joint.weights.mmi_expression) == (512, 20_000, 0)
    assert (mil.width, mil.objective) == (1024, "both_bags")
    assert {config.joint.seed for config in runs.values()} == {4}


def test_unknown_run_and_unrelated_directory_are_rejected(tmp_path):
    with pytest.raises(InputError, match="no run 'slt'; the runs are slr"):
        plan_runs(Path("data"), published=False, only=["slt"])
    (tmp_path / "dvc.yaml").write_text("mine")
    with pytest.raises(InputError, match="would overwrite"), lock_output_directory(tmp_path):
        pass
    assert (tmp_path / "dvc.yaml").read_text() == "mine"


def test_reproduce_trains_under_dvc_and_reuses_finished_stages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my scenes.yaml").write_text("{train: 2, val: 1, test: 1, phrases_per_image: 6}")
    output_directory = tmp_path / "my runs"
    settings = [f"{stage}={{width: 16, steps: 2}}" for stage in ("reward", "joint", "mil")]
    settings += ["features.detect=never", "evaluate.meteor=false"]

    def run_reproduce(*only):
        options = [*(f"--set={text}" for text in settings), *(f"--only={name}" for name in only)]
        with pytest.raises(SystemExit, match="0"):
            main(["reproduce", "my scenes.yaml", "--out", output_directory.name, *options])
        modification_times = {
            path: path.stat().st_mtime_ns
            for path in output_directory.glob("stages/*/*/*.safetensors")
        }
        return modification_times, (output_directory / "tables.md").read_text()

    before, first = run_reproduce("slr")
    after, second = run_reproduce("slr", "mil")

    assert "### Generation" in first and "| Negative bag |" not in first
    assert "### Generation" in second and "| Negative bag |" in second
    assert len(list(output_directory.glob("features/*/part-*"))) == 1
    assert before.items() < after.items()
    assert {path.parent.name for path in after.keys() - before.keys()} == {"bundle"}
    record = open_dataset(next(output_directory.glob("stages/prepare-*/dataset"))).split("test")[0]
    model = refexp.load(next(output_directory.glob("stages/bundle-*/bundle")))
    boxes = [region.box for region in record.regions[:2]]
    assert len(model.encode(record.image, boxes).describe()) == 2
    assert model.heat_map(record.image, "red circle", boxes[0], boxes[1:]).box == list(boxes[1])
