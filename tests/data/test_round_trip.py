"""Each writer's output, read back by its reader and by other libraries."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from ruamel.yaml import YAML

from refexp.data.formats.common.output import (
    MODEL_ATTRIBUTION,
    FormatFeature,
    LabeledDataset,
    LabeledImage,
    LabeledRegion,
)
from refexp.data.formats.registry import FORMATS
from refexp.records import Phrase, Record, Region
from tests.data.samples import read_as_annotated, write_image

WRITERS = [name for name, format in FORMATS.items() if format.write]
# Each could be taken for a null, a number, a list, a formula or syntax in some format.
TEXTS = [
    *("mug", "thé pot", "茶杯", "no", "007", "NA", "null", "=1+1", "-", "1,5", "#3", "a: b"),
    *('27" screen', "Al's", "['a', 'b']", "a;b|c", "back\\slash", "\U0001f600"),
]
IMAGE_NAMES = ["a.png", "day 2/a.jpg", "images/é.1.png", "a.jpg"]


def sample_region(rng, size, features):
    xs, ys = (sorted(value / 4 for value in rng.sample(range(4 * side), 2)) for side in size)
    mask = None
    if FormatFeature.MASKS in features:
        pixels = np.random.default_rng(rng.getrandbits(32)).random(size[::-1]) < 0.1
        rle = coco_masks.encode(np.asfortranarray(pixels, np.uint8))["counts"].decode()
        mask = rng.choice([None, rle, ((xs[0], ys[0], xs[1], ys[0], xs[1], ys[1]),)])
    return Region((xs[0], ys[0], xs[1], ys[1]), rng.choice(TEXTS), mask=mask)


def sample_image(rng, path, features):
    size = rng.randint(20, 90), rng.randint(20, 90)
    write_image(path, rng.getrandbits(32), size)
    regions = [sample_region(rng, size, features) for _ in range(rng.randint(1, 4))]
    targets = [(rng.randrange(len(regions)),) for _ in range(rng.randint(0, 3))]
    if FormatFeature.MULTIPLE_TARGETS in features:
        targets.append(tuple(range(len(regions))))
    if FormatFeature.NO_TARGET in features:
        targets.append(())
    phrases = tuple(Phrase(rng.choice([*TEXTS, "two\nlines"]), indexes) for indexes in targets)
    split = rng.choice(["train", "val", "test", "testA"])
    record = Record(path.name, path, *size, split, tuple(regions), phrases)
    return record, [LabeledRegion(region, rng.choice(TEXTS), 0.9, False) for region in regions]


def write_output(name, directory, images, class_names=()):
    format = FORMATS[name]
    path = directory / f"output{format.output_suffixes[0]}"
    base_directory = directory if path.suffix else path
    image_directory = "photos" if path.suffix else "../photos"
    labeled_images = [
        LabeledImage(
            record,
            record.image.relative_to(directory / "photos").as_posix(),
            image_directory,
            regions,
        )
        for record, regions in images
    ]
    labels = LabeledDataset(
        lambda: iter(labeled_images), MODEL_ATTRIBUTION, (), base_directory, class_names
    )
    format.write(labels, path)
    return path


def summarize_record(record, features):
    boxes = [region.box for region in record.regions]
    phrases = [
        (phrase.text, sorted(boxes[index] for index in phrase.targets), phrase.model_labelled)
        for phrase in record.phrases
    ]
    return {
        "split": record.split,
        "size": (record.width, record.height),
        "regions": {region.box: (region.category, region.mask) for region in record.regions},
        "phrases": sorted(phrases) if FormatFeature.PHRASES in features else [],
    }


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("name", WRITERS)
def test_round_trip_preserves_annotations(name, seed, tmp_path):
    rng, features = Random(seed), FORMATS[name].supported_features
    images = [sample_image(rng, tmp_path / "photos" / path, features) for path in IMAGE_NAMES]
    expected = {}
    for record, regions in images:
        model_phrases = [
            Phrase(region.text, (index,), model_labelled=True)
            for index, region in enumerate(regions)
        ]
        merged = replace(record, phrases=(*record.phrases, *model_phrases))
        expected[record.image.read_bytes()] = summarize_record(merged, features)

    records = read_as_annotated(write_output(name, tmp_path, images)).records

    assert {r.image.read_bytes(): summarize_record(r, features) for r in records} == expected


def build_image(path, regions, split=""):
    record = Record(path.name, write_image(path, 0), 160, 120, split, tuple(regions), ())
    return record, [LabeledRegion(region, "it", 0.9, False, score=0.75) for region in regions]


def test_coco_output_has_mask_areas_scores_and_ordered_classes(tmp_path):
    pixels = np.tri(120, 160, -70, dtype=np.uint8)
    masks = [
        None,
        ((10, 20, 90, 20, 90, 80, 30, 80),),
        coco_masks.encode(np.asfortranarray(pixels))["counts"].decode(),
    ]
    regions = [Region((10, 20, 90, 80), "mug", mask=mask) for mask in masks]
    image = build_image(tmp_path / "photos/a.png", regions)

    coco = COCO(write_output("coco", tmp_path, [image], class_names=("jar", "mug")))

    annotations = list(coco.anns.values())
    polygon_area = int(coco.annToMask(annotations[1]).sum())
    expected = [4800, pytest.approx(polygon_area, rel=0.005), pixels.sum()]
    assert [entry["area"] for entry in annotations] == expected
    assert [(entry["category_id"], entry["score"]) for entry in annotations] == 3 * [(2, 0.75)]
    assert {key: entry["name"] for key, entry in coco.cats.items()} == {1: "jar", 2: "mug"}


@pytest.mark.parametrize("name", WRITERS)
def test_writers_accept_a_model_mask_from_an_earlier_run(name, tmp_path):
    region = Region((10, 20, 90, 80), mask=((10, 20, 90, 20, 90, 80),), model_mask=True)
    path = write_output(name, tmp_path, [build_image(tmp_path / "photos/a.png", [region])])
    assert read_as_annotated(path).records[0].regions[0].box == region.box


def test_yolo_output_follows_ultralytics_conventions(tmp_path):
    regions = [Region((-8, 30, 80, 90), "no"), Region((0, 0, 50, 50), "no", crowd=True)]
    images = [
        build_image(tmp_path / "photos/images/a.gif", regions),
        build_image(tmp_path / "photos/a.png", []),
    ]

    path = write_output("yolo", tmp_path, images, class_names=("jar", "no"))

    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    config = yaml.load(path / "data.yaml")
    assert config == {"train": "images/train", "val": "images/train", "names": {0: "jar", 1: "no"}}
    assert sorted(file.name for file in (path / "images/train").iterdir()) == ["a-2.png", "a.png"]
    assert np.loadtxt(path / "labels/train/a.txt").tolist() == [1, 0.25, 0.5, 0.5, 0.5]
    assert (path / "labels/train/a-2.txt").read_text() == ""
