"""`format2/` was written by the second release: an open-vocabulary bundle and its answers.

Never regenerate it. The pretrained networks beside it have random weights.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import refexp
from refexp.checkpoint.bundle import Bundle
from refexp.checkpoint.manifest import FORMAT_VERSION, MANIFEST
from refexp.files import hash_directory

FIXTURE_DIRECTORY = Path(__file__).parent / "format2"
IMAGE_PATH = Path(__file__).parent / "format1/scene.png"
RELEASED = json.loads((FIXTURE_DIRECTORY / "answers.json").read_bytes())


@pytest.fixture(autouse=True)
def release_environment(monkeypatch, tmp_path):
    (tmp_path / "models").mkdir()
    for directory in Path(__file__).parent.glob("format?/tiny-*"):
        (tmp_path / "models" / directory.name).symlink_to(directory)
    monkeypatch.setenv("REFEXP_MODELS", str(tmp_path / "models"))
    monkeypatch.setenv("REFEXP_PRECISION", "float32")


@pytest.fixture
def bundle_copy(tmp_path):
    """A copy with a manifest text of its own, so that no earlier migration of it is reused."""
    directory = shutil.copytree(FIXTURE_DIRECTORY / "bundle", tmp_path / "bundle")
    with (directory / MANIFEST).open("a") as file:
        file.write("".join(" \n"[bit == "1"] for bit in f"{hash(tmp_path):b}"))
    return directory


def test_proposals_match_released_answers():
    scene = refexp.load(FIXTURE_DIRECTORY / "bundle").encode(IMAGE_PATH)
    np.testing.assert_allclose(scene.boxes, RELEASED["proposed"], atol=0.1)
    assert (scene.labels, scene.objects) == (RELEASED["labels"], RELEASED["objects"])


@pytest.mark.parametrize("module", ["listener", "speaker", "mil_noisy_or"])
def test_module_scores_match_released_answers(module):
    scene = refexp.load(FIXTURE_DIRECTORY / "bundle").encode(IMAGE_PATH, RELEASED["boxes"])
    scores = scene.compute_module_scores(RELEASED["phrases"])[module]
    assert_close(scores, torch.tensor(RELEASED["module_scores"][module]), atol=5e-3, rtol=0)


def test_top_boxes_match_released_answers():
    scene = refexp.load(FIXTURE_DIRECTORY / "bundle").encode(IMAGE_PATH, RELEASED["boxes"])
    for phrase, probabilities in RELEASED["probabilities"].items():
        assert scene.find(phrase).ranking[0].index == np.argmax(probabilities)


def test_migration_does_not_modify_read_only_bundle(bundle_copy):
    expected_hash = hash_directory(bundle_copy)
    bundle_copy.chmod(0o555)
    try:
        bundle = Bundle.open(bundle_copy)
    finally:
        bundle_copy.chmod(0o755)
    assert hash_directory(bundle_copy) == expected_hash
    assert not bundle.directory.is_relative_to(bundle_copy)
    assert sorted(bundle.source_filenames) == sorted(p.name for p in bundle_copy.iterdir())


def test_migration_runs_once_and_gives_stable_id(bundle_copy, tmp_path):
    bundle = Bundle.open(bundle_copy)
    assert Bundle.open(bundle_copy).directory == bundle.directory
    bundle.copy_to(tmp_path / "saved")
    saved = Bundle.open(tmp_path / "saved")
    assert saved.directory == tmp_path / "saved" and saved.manifest.format_version == FORMAT_VERSION

    shutil.rmtree(bundle.directory)
    assert Bundle.open(bundle_copy).id == saved.id == bundle.id != RELEASED["id"]


def test_damaged_file_is_rejected_after_earlier_migration(bundle_copy):
    Bundle.open(bundle_copy)
    (bundle_copy / "finder.safetensors").write_bytes(b"")
    with pytest.raises(refexp.InputError, match=r"finder\.safetensors fails its checksum"):
        Bundle.open(bundle_copy)


@pytest.mark.parametrize("section", ["features", "selection", "calibration", "checksums"])
def test_manifest_without_section_is_reported_as_damaged(bundle_copy, section):
    manifest = json.loads((bundle_copy / MANIFEST).read_bytes())
    del manifest[section]
    (bundle_copy / MANIFEST).write_text(json.dumps(manifest))
    with pytest.raises(refexp.InputError, match=f"damaged: .*{section}"):
        Bundle.open(bundle_copy)
