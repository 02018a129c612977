import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import refexp
from refexp.checkpoint.bundle import Bundle
from refexp.checkpoint.manifest import MANIFEST
from refexp.config import Config, GateConfig
from refexp.data.dataset import open_dataset, write_dataset
from refexp.errors import GateError, InputError
from refexp.files import hash_file, write_json
from refexp.modeling.pretrained import pin_revision
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.stages.gate import gate, run_gate

NO_FLOORS = {"min_given": 0, "min_above_chance": 0, "min_proposed": 0}


@pytest.fixture(scope="module")
def good_bundle(tiny_run):
    return tiny_run / "bundle"


@pytest.fixture(scope="module")
def worse_bundle(good_bundle, tmp_path_factory):
    """A valid bundle that is never absent, and picks its listener's lowest-scoring box."""

    def invert_listener(manifest):
        for calibration in manifest["calibration"].values():
            calibration["ensemble"]["ranking"] = [-1, 0, 0]
            calibration["ensemble"]["absent_below"] = -1

    return copy_with_manifest_change(good_bundle, tmp_path_factory.mktemp("worse"), invert_listener)


def copy_with_manifest_change(bundle, directory, change):
    Bundle.open(bundle).copy_to(directory)
    manifest = json.loads((directory / MANIFEST).read_bytes())
    change(manifest)
    write_json(directory / MANIFEST, manifest)
    return directory


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def champion(tmp_path):
    return tmp_path / "champion"


@pytest.fixture
def apply_gate(tiny_run, tmp_path, champion):
    def run(bundle, function=gate, floors=NO_FLOORS, champion_directory=champion, **overrides):
        directories = {name: tiny_run / name for name in ("dataset", "features")} | overrides
        config = GateConfig(champion=champion_directory, **floors)
        return function(
            config,
            **directories,
            bundle=bundle,
            start=tmp_path / "start",
            output_directory=tmp_path / "gate",
        )

    return run


def test_worse_model_is_refused_and_champion_is_unchanged(
    apply_gate, good_bundle, worse_bundle, champion, tmp_path
):
    apply_gate(good_bundle)
    metrics_path, before = tmp_path / "gate" / "metrics.json", read_files(champion)
    assert json.loads(metrics_path.read_bytes())["model"] == Bundle.open(champion).id

    with pytest.raises(GateError, match=f"of the champion {Bundle.open(good_bundle).id}") as error:
        apply_gate(worse_bundle)

    assert f"The refused model is in {worse_bundle}," in str(error.value)
    assert read_files(champion) == before
    assert not metrics_path.exists()


def test_better_model_is_promoted_and_user_files_are_preserved(
    apply_gate, good_bundle, worse_bundle, champion, tmp_path
):
    Bundle.open(worse_bundle).copy_to(champion)
    (champion / "notes").mkdir()
    (champion / "notes" / MANIFEST).write_text("mine")

    apply_gate(good_bundle)

    assert Bundle.open(champion).id == Bundle.open(good_bundle).id
    assert (champion / "notes" / MANIFEST).read_text() == "mine"
    assert read_files(tmp_path / "champion-history" / Bundle.open(worse_bundle).id) == read_files(
        worse_bundle
    )
    assert not [path for path in tmp_path.glob(".*") if path.is_dir()]


def test_champion_is_scored_with_its_candidate_source(
    apply_gate, good_bundle, champion, tiny_run, tmp_path
):
    """The stored features hold no detections, so the champion's must come from the pictures."""

    def use_detector(manifest):
        manifest["candidates"] = "detector"
        manifest["calibration"]["detector"] = manifest["calibration"]["proposals"]
        manifest["features"]["detector"] = pin_revision(Config().features.detector).model_dump()

    data = open_dataset(tiny_run / "dataset")
    model = refexp.load(copy_with_manifest_change(good_bundle, champion, use_detector))
    # DETR takes only some of the shapes for objects.
    record = replace(next(r for r in data.records if model.encode(r.image).boxes), split="val")
    scene = model.encode(record.image)
    # Use the champion's prediction as the ground truth, so the challenger cannot beat it.
    phrase = replace(record.phrases[0], targets=(0,), context=None, model_labelled=True)
    region = replace(record.regions[0], box=tuple(scene.find(phrase.text).ranking[0].box))
    record = replace(record, regions=(region,), phrases=(phrase,), complete=False)
    write_dataset(replace(data, records=[record]), tmp_path / "data")

    decision = apply_gate(good_bundle, run_gate, dataset=tmp_path / "data")

    assert decision.rivals["champion"].accuracy == {"given": 1, "detector": 1}
    assert list(decision.challenger.accuracy) == ["given", "proposals"]
    assert "1 of the 1 val phrases of scenes are model-labelled" in decision.notes[0]
    assert "not tested" in decision.notes[1]


@pytest.mark.parametrize("threshold", [-1, 1], ids=["never", "always"])
def test_constant_absent_policy_is_refused(apply_gate, good_bundle, champion, tmp_path, threshold):
    def set_threshold(manifest):
        for calibration in manifest["calibration"].values():
            calibration["ensemble"]["absent_below"] = threshold

    floors = NO_FLOORS | {"min_above_chance": 0.01}

    with pytest.raises(GateError, match=r"absent: .* on phrases that fit nothing"):
        apply_gate(
            copy_with_manifest_change(good_bundle, tmp_path / "blind", set_threshold), floors=floors
        )

    assert not champion.exists()


def test_concurrent_gate_fails_without_side_effects(
    apply_gate, good_bundle, tiny_run, tmp_path, monkeypatch
):
    second_runs = []
    params = tmp_path / "params.yaml"
    params.write_text(json.dumps({"gate": {"champion": "link", **NO_FLOORS}}))
    (tmp_path / "link").symlink_to("champion")
    (tmp_path / "second" / "gate").mkdir(parents=True)
    (tmp_path / "second" / "gate" / "decision.json").write_text("earlier")
    command = [sys.executable, "-m", "refexp", "stage", "gate", "--root", "second"]
    command += [f"--input={n}={tiny_run / n}" for n in ("dataset", "features", "start", "bundle")]

    def run_second_gate(directory):
        second_runs.append(subprocess.run(command, cwd=tmp_path, capture_output=True, text=True))
        return open_dataset(directory)

    monkeypatch.setattr("refexp.stages.gate.open_dataset", run_second_gate)
    apply_gate(good_bundle)

    assert (
        second_runs[0].returncode == 2 and "another refexp is working on" in second_runs[0].stderr
    )
    assert (tmp_path / "second" / "gate" / "decision.json").read_text() == "earlier"
    assert Bundle.open(tmp_path / "champion").id == Bundle.open(good_bundle).id


def test_model_below_starting_model_is_refused(
    apply_gate, good_bundle, worse_bundle, champion, tmp_path
):
    Bundle.open(good_bundle).copy_to(tmp_path / "start" / "bundle")

    decision = apply_gate(worse_bundle, run_gate)

    assert not decision.passed and "starting model" in decision.reasons[0]
    assert list(decision.rivals["starting model"].accuracy) == ["given", "proposals"]
    assert not champion.exists()


def test_untrained_model_fails_default_thresholds(apply_gate, good_bundle, tmp_path):
    directory = tmp_path / "untrained"

    def reset_weights(manifest):
        trained = SpeakerListener.open(directory, vocabulary := Vocabulary.open(directory))
        torch.manual_seed(0)
        SpeakerListener(trained.config, vocabulary).save(directory)
        manifest["checksums"][SpeakerListener.file] = hash_file(directory / SpeakerListener.file)

    with pytest.raises(GateError, match="too near guessing"):
        apply_gate(copy_with_manifest_change(good_bundle, directory, reset_weights), floors={})


def test_features_from_another_backbone_are_not_used(apply_gate, good_bundle, tiny_run, tmp_path):
    spec = json.loads((tiny_run / "features" / "spec.json").read_bytes())
    write_json(tmp_path / "other" / "spec.json", spec | {"fingerprint": "another"})

    from_pixels = apply_gate(good_bundle, run_gate, features=tmp_path / "other").challenger

    assert from_pixels.accuracy == pytest.approx(
        apply_gate(good_bundle, run_gate).challenger.accuracy, abs=0.02
    )


def test_corrupt_champion_raises_and_is_preserved(apply_gate, good_bundle, champion):
    Bundle.open(good_bundle).copy_to(champion)
    (champion / SpeakerListener.file).write_bytes(b"half")

    with pytest.raises(InputError, match=r"gate\.champion.*checksum"):
        apply_gate(good_bundle)

    assert (champion / SpeakerListener.file).read_bytes() == b"half"


def test_non_bundle_directory_is_not_replaced(apply_gate, good_bundle, champion):
    champion.mkdir()
    (champion / "thesis.txt").write_text("years of work")

    with pytest.raises(InputError, match="not a model bundle"):
        apply_gate(good_bundle)

    assert read_files(champion) == {"thesis.txt": b"years of work"}


def test_champion_inside_bundle_is_rejected(apply_gate, worse_bundle):
    with pytest.raises(InputError, match="must lie outside"):
        apply_gate(worse_bundle, champion_directory=worse_bundle)


@pytest.mark.parametrize("phase", ["copying", "between renames"])
def test_interrupted_promotion_preserves_champion(
    apply_gate, good_bundle, worse_bundle, champion, monkeypatch, phase
):
    Bundle.open(worse_bundle).copy_to(champion)
    rename = Path.rename

    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        if phase == "copying":
            patch.setattr(shutil, "copyfile", raise_interrupt)
        else:
            patch.setattr(
                Path, "rename", lambda a, b: raise_interrupt() if b == champion else rename(a, b)
            )
        apply_gate(good_bundle)

    assert (
        apply_gate(good_bundle, run_gate).rivals["champion"].model == Bundle.open(worse_bundle).id
    )
    assert Bundle.open(champion).id == Bundle.open(good_bundle).id
