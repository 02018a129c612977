import json
import subprocess
import sys
from pathlib import Path

import pytest

from refexp.checkpoint.bundle import Bundle
from refexp.serving import launch


def test_help_imports_no_heavy_modules():
    command = [sys.executable, "-X", "importtime", "-m", "refexp", "--help"]

    result = subprocess.run(command, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "describe" in result.stdout and "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "pydantic", "PIL"}


def test_train_prints_scores_and_promotes_only_on_pass(cli, tiny_params, tiny_run):
    Path("few.yaml").write_text("{seed: 1, train: 4, val: 2, test: 2, phrases_per_image: 4}")
    short_schedule = {"min_steps": 1, "epochs": 1}
    params = tiny_params | {
        **{
            name: tiny_params[name] | short_schedule
            for name in tiny_params
            if "epochs" in tiny_params[name]
        },
        "start": {"model": str(tiny_run / "bundle")},
        "evaluate": {"generation": False},
        "gate": {"min_given": 0, "min_above_chance": 0, "min_proposed": 0, "tolerance": 1},
    }
    Path("params.yaml").write_text(json.dumps(params))
    command = ("train", "few.yaml", "--out", "run", "--params", "params.yaml")

    strict = cli(*command, "--set", "gate.min_given=1")

    assert strict.status == 1 and "gate.min_given" in strict.stderr
    assert "Starting model" in strict.stdout and "run/evaluation/report.html" in strict.stdout
    assert "refused by the gate" in strict.stdout and not Path("run/champion").exists()

    lenient = cli(*command)

    assert lenient.status == 0 and "joint: up to date" in lenient.stderr
    assert "Model:  run/champion (" in lenient.stdout and "passed the gate" in lenient.stdout
    assert Bundle.open(Path("run/champion")).id == Bundle.open(Path("run/bundle")).id
    assert cli("scores", "run").stdout == lenient.stdout
    assert ": val" in cli("scores", "run", "--all").stdout and ": val" not in lenient.stdout

    first = Bundle.open(Path("run/champion")).id
    Path("few.yaml").write_text("{seed: 2, train: 4, val: 2, test: 2, phrases_per_image: 4}")
    worse = cli(*command, "--set", "gate.min_given=1")

    assert "Model:  run/champion, as before" in worse.stdout
    assert "run/bundle" not in strict.stdout + lenient.stdout + worse.stdout

    assert cli(*command).status == 0  # new data must not cost the model of the old
    assert Bundle.open(Path("run/champion")).id != first
    assert Bundle.open(Path("run/champion-history", first)).id == first


def test_stage_runs_one_stage_with_its_overrides(cli):
    Path("params.yaml").write_text("start: {model: nowhere}")

    assert cli("stage", "start", "--root", "own", "--set", "start.model=scratch").status == 0
    assert json.loads(Path("own/start/metrics.json").read_bytes()) == {"model": "scratch"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("stage", "jiont"), "the stages are prepare"),
        (("stage", "joint"), "run prepare first"),
        (("stage", "start", "--root", "params.yaml"), "params.yaml/.work/locks: Not a directory"),
        (("train", "absent.csv", "--out", "run"), "absent.csv does not exist"),
        (("train", "params.yaml", "--out", "run", "--set", "mil.widht=8"), "mil.width"),
        (("scores",), "holds no finished run"),
    ],
)
def test_invalid_arguments_are_rejected_without_side_effects(run_rejected, arguments, message):
    Path("params.yaml").touch()

    assert message in run_rejected(*arguments)
    assert list(Path().iterdir()) == [Path("params.yaml")]


def test_serve_defaults_to_loopback(cli, monkeypatch):
    calls = []
    monkeypatch.setattr(launch, "serve", lambda *args, **kwargs: calls.append((args, kwargs)))

    cli("serve", "--port", 9000, "--endpoint", "generation")

    ((args, kwargs),) = calls
    assert (args, kwargs["endpoint"]) == ((None, "127.0.0.1", 9000), "generation")
