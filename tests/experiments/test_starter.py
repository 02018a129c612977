"""`make starter`, on a tiny data directory with the real layout."""

import pickle
import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from refexp.checkpoint.bundle import Bundle
from refexp.config.loading import load_config
from refexp.data.dataset import open_dataset
from refexp.errors import InputError
from refexp.experiments.starter.dataset import assemble_dataset
from refexp.project_files import get_project_root
from tests.data.samples import HEIGHT, WIDTH, dump_json, write_image
from tests.drivers.project import Project

# COCO id -> split, for each input.
REFCOCO = {1: "train", 2: "train", 3: "val", 4: "test", 5: "train"}
ARCHIVE = {1: "train", 4: "train", 5: "val", 6: "train", 7: "val", 11: "train", 12: "testA"}
ARCHIVE |= {13: "train", 19: "train"}
COCO = dict.fromkeys((10, 11, 12, 15, 16, 17, 18), "train") | {13: "val", 14: "test"}
NATURAL = {10: "train", 15: "val", 16: "test"}
CUP, BOWL, MAT = (10.2, 20.4, 60.2, 80.4), (90.3, 10.0, 150.3, 70.0), (5, 90, 100, 115)


def write_instances(path, splits, name_pattern):
    images = [
        {"id": i, "file_name": name_pattern.format(i), "width": WIDTH, "height": HEIGHT, "split": s}
        for i, s in splits.items()
    ]
    annotations = [
        {"id": 10 * i + k, "image_id": i, "category_id": k, "bbox": [x, y, right - x, bottom - y]}
        for i in splits
        for k, (x, y, right, bottom) in enumerate([CUP, BOWL])
    ]
    categories = [{"id": 0, "name": "cup"}, {"id": 1, "name": "bowl"}]
    dump_json(path, {"images": images, "annotations": annotations, "categories": categories})


def write_refer(directory, splits):
    write_instances(directory / "instances.json", splits, "COCO_train2014_{:012}.jpg")
    refs = [
        {"image_id": i, "ann_id": 10 * i + k, "split": split, "sentences": [{"raw": text}]}
        for i, split in splits.items()
        for k, text in enumerate(["left cup", "the bowl"])
    ]
    (directory / "refs(unc).p").write_bytes(pickle.dumps(refs))


def build_grounding_entry(image, split):
    boxes = {"cup": CUP, "bowl": BOWL, "mat": MAT}
    objects = [{"box": list(map(round, box)), "names": [name]} for name, box in boxes.items()]
    targets = {"the cup": [0], "the mat": [2], "a cat": []}
    phrases = [{"text": text, "targets": indexes} for text, indexes in targets.items()]
    return {"image": image, "split": split, "objects": objects, "phrases": phrases}


@pytest.fixture
def data_directory(tmp_path):
    root = tmp_path / "my data"
    write_refer(root / "refcoco-mini/refcoco", REFCOCO)
    for coco_id in REFCOCO:
        write_image(root / f"refcoco-mini/images/COCO_train2014_{coco_id:012}.jpg", coco_id)
    write_refer(tmp_path / "archive/refcoco", ARCHIVE)
    with tarfile.open(root / "refcoco-annotations.tar.xz", "w:xz") as archive:
        archive.add(tmp_path / "archive", "refcoco-annotations")
    write_instances(root / "coco-extra/instances.json", COCO, "{:012}.png")
    for coco_id in COCO:
        write_image(root / f"coco-extra/images/{coco_id:012}.png", coco_id)
    entries = [build_grounding_entry(f"{i:012}.png", split) for i, split in NATURAL.items()]
    dump_json(root / "natural.json", entries)
    # Evaluation images: a resized JPEG of training image 17, and 19, which has only annotations.
    write_image(root / "everyday/photos/desk.jpg", 17, (2 * WIDTH, 2 * HEIGHT))
    write_image(root / "everyday/photos/19.png", 19)
    entries = [
        build_grounding_entry("photos/desk.jpg", "val"),
        build_grounding_entry("photos/19.png", "test"),
    ]
    dump_json(root / "everyday/photos.json", entries)
    (root / "everyday/lvis-names.txt").write_text("teapot\naerosol can; spray can\n")
    return root


def assemble_records(data_directory):
    dataset = assemble_dataset(data_directory, data_directory / "natural.json")
    return {int(Path(record.id).stem[-12:]): record for record in dataset.records}


def test_image_held_out_by_any_input_is_not_trained_on(data_directory):
    splits = {coco_id: r.split for coco_id, r in assemble_records(data_directory).items()}
    assert splits == (
        dict.fromkeys((1, 2, 6, 10, 11, 18), "train")
        | dict.fromkeys((3, 13, 15), "val")
        | dict.fromkeys((4, 14, 16), "test")
    )


def test_records_of_one_image_share_its_photograph_and_boxes(data_directory):
    records = assemble_records(data_directory)

    assert records[6].image is None and records[11].image.name == "000000000011.png"
    assert [len(records[coco_id].phrases) for coco_id in (1, 11, 13)] == [2, 2, 0]
    for record in (records[10], records[15]):
        assert record.complete and len(record.regions) == 3
        targets = {p.text: record.regions[p.target] for p in record.phrases if p.targets}
        assert (targets["the cup"].box, targets["the cup"].category) == (pytest.approx(CUP), "cup")
        assert (targets["the mat"].box, targets["the mat"].category) == (MAT, None)


def test_error_names_each_missing_input_and_its_source(data_directory):
    shutil.rmtree(data_directory / "refcoco-mini")
    (data_directory / "everyday/lvis-names.txt").unlink()

    with pytest.raises(InputError) as error:
        assemble_records(data_directory)

    _, refcoco_line, names_line = str(error.value).splitlines()
    assert "refcoco-mini" in refcoco_line and "github.com/lichengunc/refer" in refcoco_line
    assert "lvis-names.txt" in names_line and "lvisdataset.org" in names_line


def test_make_starter_trains_from_scratch_and_scores_the_installed_bundle(
    data_directory, open_params, tmp_path
):
    preset = load_config(get_project_root() / "presets/starter.yaml").model_dump(mode="json")
    overrides = open_params | {
        "features": open_params["features"] | {"detect": "never"},
        "evaluate": {"generation": False, "resamples": 20, "gallery": 0, "lent_phrases": 1},
        "gate": {"min_given": 0, "min_above_chance": 0, "min_proposed": 0},
    }
    params = {
        name: section if name == "start" else section | overrides.get(name, {})
        for name, section in preset.items()
    }
    for name in params.keys() & overrides.keys():
        if "learning_rate" in params[name]:
            params[name]["steps"] = 2
    recipe = {"weights_from": [{"split": "train", "source": "natural"}], "steps": 2}
    bundle = tmp_path / "starter"
    bundle.mkdir()
    (bundle / "obsolete.safetensors").touch()
    variables = {
        "BIN": Path(sys.executable).parent,
        "DATA_DIRECTORY": data_directory,
        "NATURAL": data_directory / "natural.json",
        "STARTER_OUTPUT": tmp_path / "output",
        "STARTER_PARAMS": dump_json(tmp_path / "params.json", params),
        "STARTER_RECIPE": dump_json(tmp_path / "recipe.json", recipe),
        "STARTER_BUNDLE": bundle,
    }
    arguments = [f"{name}={value}" for name, value in variables.items()]
    makefile = get_project_root() / "Makefile"

    output = Project(tmp_path).run("make", "-f", makefile, "-o", "install", "starter", *arguments)

    history = Bundle.open(bundle).read_history()
    train_records = open_dataset(tmp_path / "output/data").split("train")
    assert history.started_from is None
    assert Bundle.open(bundle).manifest.verifier is not None
    assert set(history.images) == {record.sha256 for record in train_records if record.image}
    assert not (bundle / "obsolete.safetensors").exists()
    assert "details.json is missing" in output
    assert Bundle.open(bundle).id in output.rpartition("everyday/photos.json")[2]
