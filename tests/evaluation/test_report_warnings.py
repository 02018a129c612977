import pytest

from refexp.data.dataset import Dataset
from refexp.evaluation.report_warnings import iter_evaluation_warnings
from refexp.records import Phrase
from tests.evaluation.scripted import make_record


def get_warnings(name, split, phrases, split_by=None):
    image = make_record(phrases=[Phrase("it", (0,), name)] * phrases)
    dataset = Dataset([image], split_by={name: split_by} if split_by else {})
    return " ".join(iter_evaluation_warnings(dataset, {split: [image]}, {split: 0}))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("refcocog", "val", 4_896, "umd"), None),
        (("refcocog", "val", 9_536), None),  # an older dataset, which names no split_by
        (("refcocog", "val", 4_896, "google"), "4,896 phrases, and the official split has 9,536"),
        (("RefCOCO+", "testB", 300, "unc"), "300 phrases, and the official split has 4,889"),
        (("refcoco", "test", 300, "unc"), "no official split has that name"),
        (("mine", "val", 300), None),
    ],
)
def test_split_size_mismatch_is_flagged_unofficial(arguments, expected):
    warnings = get_warnings(*arguments)

    assert expected in warnings if expected else "official" not in warnings


def test_split_by_is_named():
    assert "split_by=umd" in get_warnings("refcocog", "val", 3, "umd")


def test_unmatched_hashes_do_not_claim_unseen_images():
    warnings = get_warnings("refcocog", "test", 3, "umd")

    assert "trained on none" not in warnings
    assert "misses cropped" in warnings and "share images" in warnings
