"""`format1/` was written by the first release: a bundle, its answers, and two parameter files.

Never regenerate it. The backbone beside them has random weights.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import refexp
from refexp.checkpoint.bundle import Bundle
from refexp.checkpoint.manifest import FORMAT_VERSION
from refexp.config.loading import load_config
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.stages.registry import get_stages_through
from refexp.stages.run import run_stage

FIXTURE_DIRECTORY = Path(__file__).parent / "format1"
RELEASED = json.loads((FIXTURE_DIRECTORY / "answers.json").read_bytes())


@pytest.fixture(autouse=True)
def release_environment(monkeypatch):
    monkeypatch.setenv("REFEXP_MODELS", str(FIXTURE_DIRECTORY))
    monkeypatch.setenv("REFEXP_PRECISION", "float32")


def test_given_boxes_match_released_answers():
    scene = refexp.load(FIXTURE_DIRECTORY / "bundle").encode(
        FIXTURE_DIRECTORY / "scene.png", RELEASED["boxes"]
    )
    for phrase, expected in RELEASED["probabilities"].items():
        probabilities = {c.index: c.probability for c in scene.find(phrase).ranking}
        assert [probabilities[index] for index in sorted(probabilities)] == pytest.approx(
            expected, abs=2e-3
        )
    assert [description.text for description in scene.describe()] == RELEASED["descriptions"]


def test_migration_keeps_box_head_and_changes_id(tmp_path):
    model = refexp.load(FIXTURE_DIRECTORY / "bundle")
    scene = model.encode(FIXTURE_DIRECTORY / "scene.png")

    assert 0 < len(scene.boxes) < len(RELEASED["proposed"])
    np.testing.assert_allclose(scene.boxes, RELEASED["proposed"][: len(scene.boxes)], atol=0.1)
    assert scene.candidates.scores.min() > 0.2
    model.bundle.copy_to(tmp_path)
    assert Bundle.open(tmp_path).id == model.id != RELEASED["id"]


@pytest.mark.parametrize("has_open_detector", [False, True])
def test_released_params_fine_tune_into_current_format(
    has_open_detector, open_run, tiny_owl, tiny_bert, tmp_path, monkeypatch
):
    """By default it gains the open detector, a composer and the starter's parser."""
    stand_ins = {"tiny-siglip": FIXTURE_DIRECTORY / "tiny-siglip", "tiny-bert": tiny_bert.name}
    for name, directory in (stand_ins | {"owlvit-base-patch32": tiny_owl}).items():
        shutil.copytree(directory, tmp_path / "models" / name)
    monkeypatch.setenv("REFEXP_MODELS", str(tmp_path / "models"))
    monkeypatch.setattr("refexp.stages.open_vocabulary.STARTER", open_run / "bundle")
    (tmp_path / "scenes.yaml").write_text("{train: 3, val: 2, test: 1, phrases_per_image: 4}")
    changes = [f"prepare.data={tmp_path}/scenes.yaml", f"start.model={FIXTURE_DIRECTORY}/bundle"]
    changes += ["features.backbone.name=tiny-siglip", "vocabulary.text_tower.name=tiny-siglip"]
    trainers = ("proposals", "reward", "joint", "mil")
    changes += [f"{stage}={{width: 8, steps: 1, learning_rate: 1.0e-6}}" for stage in trainers]
    changes += ["classes.steps=1", "composer.steps=1", "features.open_detector_size=96"]
    changes += [] if has_open_detector else ["features.open_detector=null"]
    config = load_config(FIXTURE_DIRECTORY / "params.yaml", changes)

    for stage in get_stages_through("bundle"):
        if stage.name != "validate":
            run_stage(stage, config, tmp_path)

    old, new = Bundle.open(FIXTURE_DIRECTORY / "bundle"), Bundle.open(tmp_path / "bundle")
    assert (
        json.loads((new.directory / "manifest.json").read_bytes())["format_version"]
        == FORMAT_VERSION
    )
    assert new.read_history().started_from == old.id
    assert new.manifest.candidates == ("open" if has_open_detector else "proposals")
    before, after = (
        RewardModel.open(b.directory, Vocabulary.open(b.directory)) for b in (old, new)
    )
    assert torch.allclose(before.classifier[0].weight, after.classifier[0].weight, atol=1e-3)
