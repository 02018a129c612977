import json
import shutil

import numpy as np
import pytest
import torch

import refexp
from refexp.checkpoint.bundle import STARTER, Bundle
from refexp.checkpoint.manifest import MANIFEST
from refexp.config import Config
from refexp.config.vision import Pretrained
from refexp.data.dataset import open_dataset
from refexp.files import hash_file
from refexp.modeling.backbones.siglip import Siglip
from refexp.modeling.base import VocabularyNetwork
from refexp.modeling.composer.network import Composer
from refexp.modeling.detectors.class_head import ClassHeads
from refexp.modeling.mil.network import ContextModel
from refexp.modeling.parser.network import Parser
from refexp.modeling.pretrained import TOKENIZER, WEIGHTS
from refexp.modeling.regions.network import RegionModel
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.stages.registry import STAGES_BY_NAME
from refexp.stages.run import run_stage


@pytest.fixture
def bundle_copy(tiny_run, tmp_path):
    return shutil.copytree(tiny_run / "bundle", tmp_path / "bundle")


def edit_manifest(directory, change):
    manifest = json.loads((directory / MANIFEST).read_text())
    change(manifest)
    (directory / MANIFEST).write_text(json.dumps(manifest))


@pytest.mark.parametrize("name", [*Bundle.open(STARTER).manifest.checksums, MANIFEST])
def test_load_names_truncated_or_missing_file(open_run, tmp_path, name):
    bundle_copy = shutil.copytree(open_run / "bundle", tmp_path / "bundle")
    (bundle_copy / name).write_bytes((bundle_copy / name).read_bytes()[:-9])
    with pytest.raises(refexp.InputError, match=f"damaged: {name}"):
        refexp.load(bundle_copy)
    (bundle_copy / name).unlink()
    with pytest.raises(refexp.InputError, match=name):
        refexp.load(bundle_copy)


def test_bundle_without_reward_model_answers_and_fine_tunes(
    bundle_copy, tiny_run, tiny_params, tiny_model, tmp_path
):
    (bundle_copy / RewardModel.file).unlink()
    edit_manifest(bundle_copy, lambda manifest: manifest["checksums"].pop(RewardModel.file))
    image = open_dataset(tiny_run / "dataset").split("test")[0].image
    actual, expected = (
        m.encode(image).find("star") for m in (refexp.load(bundle_copy), tiny_model)
    )
    assert actual.ranking == expected.ranking

    config = Config.model_validate({"reward": tiny_params["reward"] | {"steps": 1}})
    inputs = {name: tiny_run / name for name in ("dataset", "vocabulary", "candidates")}
    run_stage(STAGES_BY_NAME["reward"], config, tmp_path / "run", start=tmp_path, **inputs)
    assert RewardModel.read_config(tmp_path / "run/reward").width == 32


def test_load_rejects_manifest_without_required_file(bundle_copy):
    edit_manifest(bundle_copy, lambda manifest: manifest["checksums"].pop("joint.safetensors"))
    with pytest.raises(refexp.InputError, match=r"joint\.safetensors is not in manifest"):
        refexp.load(bundle_copy)


@pytest.mark.parametrize(
    "network_type",
    [RegionModel, SpeakerListener, ContextModel, RewardModel, ClassHeads, Parser, Composer],
)
def test_network_round_trips_through_save_and_open(open_run, tmp_path, network_type):
    directory = open_run / "bundle"
    needs_vocabulary = issubclass(network_type, VocabularyNetwork)
    arguments = [Vocabulary.open(directory)] if needs_vocabulary else []

    network = network_type.open(directory, *arguments)
    network.save(tmp_path)

    assert not network.training and network_type.read_config(tmp_path) == network.config
    assert hash_file(tmp_path / network.file) == hash_file(directory / network.file)


def test_load_rejects_newer_format_version(bundle_copy):
    edit_manifest(bundle_copy, lambda manifest: manifest.update(format_version=99))
    with pytest.raises(refexp.InputError, match=r"version 99.*upgrade"):
        refexp.load(bundle_copy)


def test_load_rejects_modified_backbone_weights(bundle_copy, tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("refexp.modeling.pretrained._SAMPLE_BYTES", 1024)
    directory = shutil.copytree(tiny_backbone, tmp_path / "models" / tiny_backbone.name)
    monkeypatch.setenv("REFEXP_MODELS", str(directory.parent))
    fingerprint = Siglip(directory, torch.device("cpu")).fingerprint
    edit_manifest(
        bundle_copy, lambda manifest: manifest["features"].update(fingerprint=fingerprint)
    )
    refexp.load(bundle_copy)

    weights = bytearray((directory / "model.safetensors").read_bytes())
    weights[len(weights) // 2] ^= 1
    (directory / "model.safetensors").write_bytes(weights)

    with pytest.raises(refexp.InputError, match="not the ones that were trained on"):
        refexp.load(bundle_copy)


def test_manifest_lists_files_and_rejects_outside_paths(bundle_copy, tmp_path):
    (bundle_copy / "extra.safetensors").write_bytes(b"a later network")
    digest = hash_file(bundle_copy / "extra.safetensors")
    edit_manifest(bundle_copy, lambda m: m["checksums"].update({"extra.safetensors": digest}))
    Bundle.open(bundle_copy).copy_to(tmp_path / "again")
    assert (tmp_path / "again/extra.safetensors").read_bytes() == b"a later network"

    edit_manifest(
        bundle_copy, lambda m: m["checksums"].update({"../again/extra.safetensors": digest})
    )
    with pytest.raises(refexp.InputError, match="has a bad checksums"):
        Bundle.open(bundle_copy)


def test_get_pretrained_files_lists_required_networks(tiny_model, tiny_backbone):
    digest = hash_file(tiny_backbone / "model.safetensors")
    backbone = Pretrained(name=str(tiny_backbone), sha256=digest)
    assert tiny_model.bundle.get_pretrained_files() == {backbone: (*WEIGHTS, TOKENIZER)}

    starter = Bundle.open(STARTER)
    detector = starter.manifest.features.detector
    assert starter.get_pretrained_files("detector")[detector] == WEIGHTS
    assert detector not in starter.get_pretrained_files("proposals")
    assert all(model.sha256 for model in starter.get_pretrained_files("detector"))


def test_manifest_controls_proposal_filter(bundle_copy, tiny_run, tiny_model):
    image = open_dataset(tiny_run / "dataset").split("test")[0].image
    edit_manifest(bundle_copy, lambda manifest: manifest["proposal_filter"].update(max_boxes=2))
    boxes = tiny_model.encode(image).boxes
    assert len(boxes) > 2 and np.allclose(
        refexp.load(bundle_copy).encode(image).boxes, boxes[:2], atol=0.02
    )


def test_bundle_id_depends_on_content_not_path(bundle_copy, tiny_model):
    assert Bundle.open(bundle_copy).id == tiny_model.id
    edit_manifest(bundle_copy, lambda manifest: manifest["decoding"].update(beam=3))
    assert Bundle.open(bundle_copy).id != tiny_model.id


def test_load_suggests_bundle_subdirectory(tiny_run):
    with pytest.raises(refexp.InputError, match="did you mean"):
        refexp.load(tiny_run)


def test_starter_size_is_within_limit():
    assert sum(file.stat().st_size for file in STARTER.iterdir()) <= 50_000_000
