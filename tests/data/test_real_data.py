"""Run when REFEXP_TEST_DATA names the directory that contains refcoco-mini."""

import pytest

from refexp.config.data import PrepareConfig
from refexp.data.validation import check_data, check_dataset
from tests.data.samples import read_dataset


@pytest.fixture
def mini(real_data):
    return real_data / "refcoco-mini"


def test_every_expression_is_read_once(mini):
    counts = read_dataset(mini).summarize_splits()
    by_split = [
        list(counts[name]["phrases_by_source"].values()) for name in ("train", "val", "test")
    ]
    assert by_split == [[6981, 6920, 490], [649, 646, 180], [649, 657, 397]]
    assert len(read_dataset(mini / "refcoco+").split("val")) == 92


def test_real_annotations_have_only_one_repeated_box(mini):
    (problem,) = check_data(PrepareConfig(data=mini))  # COCO boxes one dog twice
    assert problem.severity == "warning" and "447.36, 337.89" in problem.message


@pytest.mark.parametrize(
    ("name", "images", "classes"), [("bccd", [60, 20, 40], 3), ("aquarium", [90, 25, 40], 7)]
)
def test_detection_datasets_are_read_as_exported(name, images, classes, real_data):
    dataset = read_dataset(real_data / "own-data" / name)

    assert [len(dataset.split(split)) for split in ("train", "val", "test")] == images
    assert len({region.category for r in dataset.records for region in r.regions}) == classes
    assert {problem.severity for problem in check_dataset(dataset)} <= {"warning"}
