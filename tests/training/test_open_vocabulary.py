"""Training and fine-tuning an open-vocabulary model through its stages."""

import csv

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

import refexp
from refexp.checkpoint.bundle import Bundle
from refexp.config import Config
from refexp.data.dataset import Dataset, open_dataset, write_dataset
from refexp.errors import InputError
from refexp.modeling.composer.network import Composer
from refexp.modeling.detectors.class_head import open_heads
from refexp.modeling.extraction.store import FeatureStore
from refexp.modeling.mil.network import ContextModel
from refexp.modeling.parser.network import Parser
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.stages.registry import STAGES_BY_NAME, get_stages_through
from refexp.stages.run import run_stage
from refexp.training.class_head import ClassObjective
from refexp.training.composer.objective import ComposerObjective
from refexp.training.composer.samples import SampleGenerator

CPU = torch.device("cpu")
RENAMED = {"circle": "Widget", "square": "gadget_box", "triangle": "sprocket", "star": "sprocket"}
COLUMNS = ["image", "split", "x_min", "y_min", "x_max", "y_max", "category", "phrase"]


@pytest.fixture(scope="module")
def records(open_run):
    data = open_dataset(open_run / "dataset")
    return [*data.split("train")[:3], *data.split("val")[:1], *data.split("test")[:1]]


@pytest.fixture(scope="module")
def settings(open_params, open_run, tmp_path_factory):
    """The settings, and a folder, for a short run on a table of these rows."""

    def settings(rows, start=open_run / "bundle", **changes):
        directory = tmp_path_factory.mktemp("table")
        with (directory / "boxes.csv").open("w", newline="") as file:
            csv.writer(file).writerows([COLUMNS, *rows])
        params = open_params | {"prepare": {"data": str(directory / "boxes.csv")}}
        params |= {"start": {"model": str(start)}, "parser": {}}
        for stage in ("proposals", "composer", "joint"):
            params[stage] = params[stage] | {"steps": 2}
        return params | changes, directory / "run"

    return settings


def build_box_rows(records, names):
    return [
        [record.image, record.split, *region.box, names[region.category], ""]
        for record in records
        for region in record.regions
        if region.category in names
    ]


def run_stages_through(last, params, root):
    for stage in get_stages_through(last):
        if stage.name != "validate":
            run_stage(stage, Config.model_validate(params), root)


@pytest.fixture(scope="module")
def tuned(settings, train_bundle, records):
    return Bundle.open(train_bundle(*settings(build_box_rows(records, RENAMED))) / "bundle")


def test_classes_only_training_preserves_phrase_networks(tuned, open_model):
    before = open_model.bundle
    for file in (Composer.file, Parser.file):
        assert tuned.manifest.checksums[file] == before.manifest.checksums[file]
    for network in (SpeakerListener, RewardModel, ContextModel):
        current, previous = (load_file(item.directory / network.file) for item in (tuned, before))
        for name, weights in previous.items():  # new class names add rows at the end
            assert torch.equal(current[name][tuple(map(slice, weights.shape))], weights), name
    assert tuned.manifest.calibration == before.manifest.calibration
    assert tuned.manifest.in_domain_nouns == before.manifest.in_domain_nouns
    assert tuned.read_history().started_from == before.id


def test_classes_only_training_preserves_listener_scores(tuned, open_model, records):
    record, phrases = records[-1], ["the red circle", "square on the left"]
    scenes = [
        model.encode(record.image, [region.box for region in record.regions])
        for model in (refexp.load(tuned.directory), open_model)
    ]
    assert_close(
        *(scene.compute_module_scores(phrases)["ensemble"] for scene in scenes), atol=1e-3, rtol=0
    )


def test_classes_only_training_adds_class_head(tuned, open_model, records):
    (earlier,), (kept, added) = (open_heads(b.directory, CPU) for b in (open_model.bundle, tuned))
    assert_close(kept.state_dict(), earlier.state_dict(), atol=0, rtol=0)
    assert added.names == ["gadget box", "sprocket", "widget"]

    model = refexp.load(tuned.directory)
    scenes = [model.encode(record.image) for record in records]
    assert model.candidates == "open" and scenes[0].find("the widget").ranking
    assert {label for scene in scenes for label in scene.labels} & {*added.names}


def test_training_on_class_subset_preserves_other_classes(settings, records, open_run):
    params, root = settings(build_box_rows(records, {"circle": "circle"}))
    run_stages_through("classes", params, root)
    patches = FeatureStore(root / "features")[open_dataset(root / "dataset").records[0].id].patches

    def predict_square_logits(run):
        head = [item for item in open_heads(run / "classes", CPU) if "square" in item.names][-1]
        return head(patches)[0][:, head.names.index("square")]

    assert_close(predict_square_logits(root), predict_square_logits(open_run))


@pytest.fixture
def scratch(settings, open_run, monkeypatch):
    """As `settings`, with no starting model. The tiny model stands in as the parser's lender."""
    monkeypatch.setattr("refexp.stages.open_vocabulary.STARTER", open_run / "bundle")
    return lambda rows, **changes: settings(rows, "scratch", **changes)


def test_classes_only_training_works_from_scratch(scratch, train_bundle, records):
    root = train_bundle(*scratch(build_box_rows(records, RENAMED)))
    model = refexp.load(root / "bundle")
    curves = model.bundle.read_history().curves
    assert all(curves[stage] for stage in ("classes", "composer", "joint", "mil"))
    scene = model.encode(records[-1].image)
    assert scene.find("the widget on the left").ranking and scene.describe()


def test_blank_training_image_is_accepted(scratch, records, tmp_path):
    Image.new("RGB", (320, 320)).save(tmp_path / "night.png")
    rows = [[tmp_path / "night.png", "val", 10, 10, 200, 200, "car", ""]]
    params, root = scratch(rows + build_box_rows(records, RENAMED), classes={"steps": 1})
    run_stages_through("composer", params, root)
    assert (root / "composer" / Composer.file).exists()


def test_too_small_boxes_raise_input_error(scratch, records):
    rows = [[record.image, record.split, 10, 10, 14, 14, "speck", ""] for record in records]
    with pytest.raises(InputError):
        run_stages_through("composer", *scratch(rows, classes={"steps": 1}))


def test_training_works_without_text_tower(scratch, train_bundle, records):
    changes = {"vocabulary": {"text_tower": None}, "classes": {"steps": 1}}
    root = train_bundle(*scratch(build_box_rows(records, RENAMED), **changes))
    scene = refexp.load(root / "bundle").encode(records[-1].image, [[9, 9, 99, 99]])
    assert scene.find("the widget").ranking


@pytest.fixture
def record_batches(monkeypatch):
    """Every batch that an objective's losses are taken of. It can kill the run at one."""

    def watch(objective, kill_at=None):
        batches, losses = [], objective.compute_losses

        def counted(self, batch):
            if self.network.training:
                batches.append(batch)
                if len(batches) == kill_at:
                    raise KeyboardInterrupt
            return losses(self, batch)

        monkeypatch.setattr(objective, "compute_losses", counted)
        return batches

    return watch


def test_incomplete_annotations_give_no_absent_labels(scratch, records, record_batches, open_run):
    # Such a table allows so few questions that one val image may happen to get none.
    records = [*records, *open_dataset(open_run / "dataset").split("val")[1:]]
    rows = [
        [record.image, record.split, *region.box, region.category, f"the {region.category}"]
        for record in records
        for region in record.regions[:2]
    ]
    composed, classified = record_batches(ComposerObjective), record_batches(ClassObjective)
    params, root = scratch(rows, classes={"steps": 2}, composer={"steps": 4})
    run_stages_through("composer", params, root)

    assert composed and classified
    for _, labels in composed:
        for values in (
            labels.present,
            labels.nouns,
            labels.instances,
            labels.matches,
            labels.target_counts,
        ):
            assert not (values == 0).any()
    for _, assignment in classified:
        assert assignment.weights[assignment.overlapped < 0].max() < 0.1


def test_earlier_dataset_classes_are_not_labeled_absent(settings, records, monkeypatch):
    """Only the circles are boxed here, so nothing says that these scenes hold no squares."""
    scene_graphs, generate_samples = [], SampleGenerator.generate_samples
    monkeypatch.setattr(
        SampleGenerator,
        "generate_samples",
        lambda *given, **named: scene_graphs.append(given[2]) or generate_samples(*given, **named),
    )
    changes = {"classes": {"steps": 1}, "composer": {"retrain": True, "steps": 1}}
    run_stages_through(
        "composer", *settings(build_box_rows(records, {"circle": "widget"}), **changes)
    )
    assert scene_graphs and not any(
        "square" in scene_graph.absent_nouns for scene_graph in scene_graphs
    )


@pytest.mark.parametrize(
    ("stage", "objective"), [("classes", ClassObjective), ("composer", ComposerObjective)]
)
def test_interrupted_run_resumes_to_identical_weights(
    open_run, open_params, records, record_batches, tmp_path, stage, objective
):
    config = Config.model_validate({stage: open_params[stage] | {"steps": 4}})
    inputs = {name: open_run / name for name in STAGES_BY_NAME[stage].inputs}
    inputs["dataset"] = tmp_path / "dataset"
    write_dataset(Dataset(records), inputs["dataset"])  # fewer images, for speed
    batches = record_batches(objective, kill_at=3)
    with pytest.raises(KeyboardInterrupt):
        run_stage(STAGES_BY_NAME[stage], config, tmp_path / "resumed", **inputs)
    run_stage(STAGES_BY_NAME[stage], config, tmp_path / "resumed", **inputs)
    assert len(batches) == 3 + 2

    run_stage(STAGES_BY_NAME[stage], config, tmp_path / "straight", **inputs)
    for file in (f"{stage}.safetensors", "curves.csv"):
        resumed, uninterrupted = (tmp_path / run / stage / file for run in ("resumed", "straight"))
        assert resumed.read_bytes() == uninterrupted.read_bytes()
