import csv

import pytest
import torch

from refexp.config import Config
from refexp.errors import DivergenceError
from refexp.stages.trainers import train_joint, train_mil
from refexp.training.joint import JointObjective

JOINT_TERMS = {"likelihood", "mmi_object", "mmi_expression", "listener", "reinforce", "presence"}


@pytest.fixture
def run(tiny_run, tiny_params, tmp_path):
    """Trains a stage for a few steps, and returns its folder."""

    def run(stage, name, **changes):
        section = tiny_params[stage] | {"epochs": 0.1, "min_steps": 8} | changes
        inputs = ["dataset", "vocabulary", "candidates", "start"] + ["reward"] * (stage == "joint")
        {"joint": train_joint, "mil": train_mil}[stage](
            getattr(Config.model_validate({stage: section}), stage),
            **{directory: tiny_run / directory for directory in inputs},
            output_directory=tmp_path / name,
            work_directory=tmp_path / "work",
        )
        return tmp_path / name

    return run


@pytest.fixture
def steps(monkeypatch):
    """Counts the joint trainer's steps, and kills it at the sixth."""
    calls, losses = [], JointObjective.compute_losses

    def count_calls(self, *arguments):
        calls.append(1)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return losses(self, *arguments)

    monkeypatch.setattr(JointObjective, "compute_losses", count_calls)
    return calls


def read_loss_terms(directory):
    header = (directory / "curves.csv").read_text().splitlines()[0].split(",")
    return {name for name in header[1:] if not name.startswith("val_")}


def test_interrupted_run_resumes_to_identical_weights(run, steps):
    with pytest.raises(KeyboardInterrupt):
        run("joint", "resumed")
    resumed = run("joint", "resumed")
    assert len(steps) == 6 + 3

    uninterrupted, reseeded = run("joint", "straight"), run("joint", "reseeded", seed=1)
    for name in ("joint.safetensors", "curves.csv"):
        assert (resumed / name).read_bytes() == (uninterrupted / name).read_bytes()
        assert (reseeded / name).read_bytes() != (uninterrupted / name).read_bytes()
    assert read_loss_terms(uninterrupted) == JOINT_TERMS


def test_checkpoint_with_other_settings_is_not_resumed(run, steps):
    with pytest.raises(KeyboardInterrupt):
        run("joint", "out")
    run("joint", "out", learning_rate=0.02)
    assert len(steps) == 6 + 8


@pytest.mark.parametrize(
    "off", [*([term] for term in sorted(JOINT_TERMS)), ["listener", "presence"]]
)
def test_each_joint_term_can_be_disabled(run, off):
    directory = run("joint", "out", min_steps=1, weights=dict.fromkeys(off, 0))
    assert read_loss_terms(directory) == JOINT_TERMS.difference(off)


@pytest.mark.parametrize("objective", ["likelihood", "max_margin", "negative_bag", "both_bags"])
def test_each_mil_objective_reduces_loss(run, objective):
    directory = run("mil", "out", objective=objective, min_steps=4)
    with (directory / "curves.csv").open() as file:
        losses = [float(row["val_loss"]) for row in csv.DictReader(file)]
    assert read_loss_terms(directory) == {objective}
    assert losses[-1] < 0.98 * losses[0]


def test_divergence_raises_error(run):
    with pytest.raises(DivergenceError, match="diverged"):
        run("mil", "out", learning_rate=1e30)


def test_training_restores_torch_settings(run):
    run("mil", "out", min_steps=1)
    assert not torch.are_deterministic_algorithms_enabled()
