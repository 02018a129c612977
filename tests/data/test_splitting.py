from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from refexp.config.data import PrepareConfig
from refexp.data.leakage import CopyIndex
from refexp.data.splitting import assign_splits
from refexp.records import Phrase, Record, Region
from tests.data.samples import write_image


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pictures")
    for number in range(400):
        (directory / str(number)).write_text(str(number))
    phrases = (Phrase("mug", ()),)
    return [Record(str(n), directory / str(n), 9, 9, "", (), phrases) for n in range(400)]


def get_splits(records, **options):
    return {
        r.id: r.split for r in assign_splits(records, PrepareConfig(**options), CopyIndex(records))
    }


@settings(derandomize=True, max_examples=40, deadline=None)
@given(image_indexes=st.lists(st.integers(0, 12), min_size=3, max_size=25), order=st.randoms())
def test_splits_are_full_repeatable_and_keep_copies_together(records, image_indexes, order):
    named = [replace(records[n], id=f"{index}") for index, n in enumerate(image_indexes)]

    result = get_splits(named)

    assert len(set(result.values())) == min(3, len(set(image_indexes)))
    assert len({(r.image, result[r.id]) for r in named}) == len(set(image_indexes))
    assert get_splits(order.sample(named, len(named))) == result


def test_fractions_and_seed(records):
    counts = Counter(get_splits(records, val_fraction=0.3).values())

    # Within three standard deviations of 400 draws.
    assert counts == {
        "train": pytest.approx(220, abs=30),
        "val": pytest.approx(120, abs=28),
        "test": pytest.approx(60, abs=22),
    }
    assert get_splits(records, split_seed=1) != get_splits(records)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(start=st.integers(0, 300), size=st.integers(8, 40), more=st.integers(1, 40))
def test_adding_images_never_takes_one_out_of_train(records, start, size, more):
    before = get_splits(records[start : start + size])
    after = get_splits(records[start : start + size + more])
    assert {after[name] for name, split in before.items() if split == "train"} == {"train"}


def test_reencoded_copies_share_a_split_and_never_move_an_image_out_of_train(records, tmp_path):
    originals, copies = [], []
    for n in range(30):
        with Image.open(write_image(tmp_path / f"{n}.png", n)) as image:
            image.resize((100, 75) if n % 2 else (320, 240)).save(tmp_path / f"{n}.jpg", quality=40)
        originals.append(replace(records[n], image=tmp_path / f"{n}.png"))
        copies.append(replace(records[n], id=f"copy {n}", image=tmp_path / f"{n}.jpg"))

    before, after = get_splits(originals), get_splits(originals + copies[:15])

    assert all(after[f"copy {n}"] == after[str(n)] for n in range(15))
    assert all(after[name] == "train" for name in before if before[name] == "train")
    assert all(after[str(n)] == before[str(n)] for n in range(15, 30))


def test_augmented_copies_stay_together(records, tmp_path):
    named = [
        replace(record, image=write_image(tmp_path / f"{n // 2}_jpg.rf.{n}.png", n))
        for n, record in enumerate(records[:30])
    ]
    result = list(get_splits(named).values())
    assert result[::2] == result[1::2] and len(set(result)) == 3


def test_a_missing_split_comes_out_of_train_only(records):
    given_splits = [replace(r, split="val" if int(r.id) < 20 else "train") for r in records]
    result = get_splits(given_splits)

    assert set(result.values()) == {"train", "val", "test"}
    assert [name for name, split in result.items() if split == "val"] == list(map(str, range(20)))


def test_classes_without_phrases_are_split_too(records):
    classed = [replace(r, phrases=(), regions=(Region((0, 0, 5, 5), "mug"),)) for r in records[:3]]
    assert set(get_splits(classed).values()) == {"train", "val", "test"}


def test_unlabeled_images_are_not_assigned_to_evaluation_splits(records):
    unlabeled = [replace(record, phrases=()) for record in records[3:]]
    result = get_splits(records[:3] + unlabeled)
    assert {result[record.id] for record in records[:3]} == {"train", "val", "test"}
