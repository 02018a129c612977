"""Whole runs that differ from the default: another backbone, and fine-tuning."""

import json
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import refexp
from refexp.config import Config
from refexp.config.loading import load_config
from refexp.data.dataset import open_dataset
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.stages.proposals import train_proposals
from refexp.stages.registry import STAGES
from refexp.stages.run import run_stage

BRIEF = {"width": 32, "epochs": 1, "min_steps": 2}


def train(root, params):
    trainers = dict.fromkeys(("proposals", "reward", "joint", "mil"), BRIEF)
    config = Config.model_validate(trainers | params)
    for stage in STAGES[: [stage.name for stage in STAGES].index("bundle") + 1]:
        if stage.name != "validate":  # slow to start, and tested on its own
            run_stage(stage, config, root)
    return refexp.load(root / "bundle")


def test_backbone_without_text_trains_with_hinge_losses(tmp_path):
    (tmp_path / "scenes.yaml").write_text("{train: 2, val: 1, test: 1, phrases_per_image: 6}")
    params = {
        "prepare": {"data": tmp_path / "scenes.yaml"},
        "start": {"model": "scratch"},
        "features": {"backbone": {"name": "facebook/dinov2-small"}},
        "vocabulary": {"text_tower": None},
        "joint": BRIEF | {"listener_loss": "hinge", "made_phrases": False},
    }
    model = train(tmp_path / "run", params)
    record = open_dataset(tmp_path / "run/dataset").split("test")[0]
    boxes = [region.box for region in record.regions[:3]]

    scene = model.encode(record.image, boxes)

    assert len(scene.find("the red zork").ranking) == len(scene.describe()) == 3
    assert "proposals" in model.sources


class SmallVgg(torch.nn.Module):
    """As much of timm's interface as the backbone uses."""

    def __init__(self, *_):
        super().__init__()
        self.classifier = torch.nn.Linear(12, 1000)

    def get_classifier(self):
        return self.classifier

    def reset_classifier(self, _):
        self.classifier = torch.nn.Identity()

    def forward(self, pixels):
        return self.classifier(torch.nn.functional.adaptive_avg_pool2d(pixels, 2).flatten(1))


@pytest.mark.parametrize(("setting", "built"), [("null", "paper"), ("default", "default")])
def test_first_paper_preset_trains_with_either_architecture(tmp_path, monkeypatch, setting, built):
    monkeypatch.setattr("timm.create_model", SmallVgg)
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "vgg16"}))
    save_file(SmallVgg().state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "scenes.yaml").write_text("{train: 2, val: 1, test: 1, phrases_per_image: 6}")
    changes = [f"{stage}={{width: 8, steps: 1}}" for stage in ("reward", "joint", "mil")]
    changes += [f"prepare.data={tmp_path}/scenes.yaml", f"features.backbone.name={tmp_path}"]
    changes += ["features.detect=never", f"proposals.architecture={setting}"]
    config = load_config(Path(__file__).parents[1] / "checkpoint/format1/paper.yaml", changes)

    model = train(tmp_path / "run", config.model_dump())

    assert SpeakerListener.read_config(model.bundle.directory).architecture == built
    if built == "paper":
        trained = load_file(model.bundle.directory / SpeakerListener.file)["visual.object.weight"]
        start = load_file(tmp_path / "model.safetensors")["classifier.weight"]
        assert torch.allclose(trained.float(), start, atol=0.01)
    record = open_dataset(tmp_path / "run/dataset").split("test")[0]
    assert len(model.encode(record.image, [r.box for r in record.regions[:2]]).describe()) == 2


def test_paper_architecture_is_rejected_on_other_backbone(tiny_run, tmp_path):
    inputs = {
        name: tiny_run / name for name in ("dataset", "features", "vocabulary", "classes", "start")
    }
    config = Config.model_validate({"proposals": {"architecture": "paper"}}).proposals
    with pytest.raises(refexp.InputError, match="paper needs VGG-16"):
        train_proposals(
            config, **inputs, output_directory=tmp_path / "out", work_directory=tmp_path / "work"
        )


@pytest.fixture(scope="module")
def custom_data(tmp_path_factory):
    """Six pictures of two parts each, with no categories but one."""
    directory = tmp_path_factory.mktemp("own")
    rows = ["image,x_min,y_min,x_max,y_max,phrase,category"]
    for number in range(6):
        image = Image.new("RGB", (90, 60), (200, 200, 30 * number))
        image.paste("red", (5, 5, 35, 35))
        image.save(directory / f"{number}.png")
        rows += [f"{number}.png,5,5,35,35,the fat grommet,Grommet", f"{number}.png,50,9,80,50,gap,"]
        rows.append(f"{number}.png,,,,,the flange,")
    (directory / "parts.csv").write_text("\n".join(rows))
    return directory / "parts.csv"


def test_fine_tuning_appends_new_words_and_categories(
    tiny_run, tiny_params, tiny_model, custom_data, tmp_path
):
    params = {name: tiny_params[name] for name in ("features", "vocabulary")}
    params["features"] = params["features"] | {"detect": "never"}
    params["vocabulary"] = params["vocabulary"] | {"never_say": ["Circle"]}
    params |= {"prepare": {"data": custom_data}, "start": {"model": str(tiny_run / "bundle")}}

    model = train(tmp_path, params)

    old, new = Vocabulary.open(tiny_run / "bundle"), Vocabulary.open(tmp_path / "bundle")
    assert new.output_words == [*old.output_words, "flange", "gap", "grommet"]
    assert new.categories == [*old.categories, "grommet"]
    assert "fat" in new
    history = model.bundle.read_history()
    assert history.started_from == tiny_model.id
    assert set(history.images) > set(tiny_model.bundle.read_history().images)
    for record in open_dataset(tiny_run / "dataset").split("test"):
        described = model.encode(record.image, [r.box for r in record.regions]).describe()
        assert not any("circle" in description.text for description in described)
