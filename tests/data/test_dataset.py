import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from refexp import InputError
from refexp.data.dataset import MANIFEST, open_dataset, write_dataset
from refexp.files import hash_file
from refexp.records import Phrase, Region
from tests.data import samples
from tests.data.samples import list_phrases, read_dataset

FORMAT_1 = Path(__file__).parent / "format-1"  # as the prepare stage of release 0.1.0 wrote them


def read_files(directory):
    return {p.relative_to(directory): p.read_bytes() for p in directory.rglob("*") if p.is_file()}


def test_prepared_dataset_round_trips_without_its_source(tmp_path):
    original = read_dataset(samples.write_coco_with_metadata(tmp_path / "source"))
    hashes = [hash_file(record.image) for record in original.records]
    write_dataset(original, tmp_path / "out")
    shutil.rmtree(tmp_path / "source")

    moved = open_dataset((tmp_path / "out").rename(tmp_path / "moved"))

    assert (
        [r.sha256 for r in moved.records] == [hash_file(r.image) for r in moved.records] == hashes
    )
    for before, after in zip(original.records, moved.records, strict=True):
        assert replace(after, image=before.image, sha256="") == before
    assert replace(moved, records=[]) == replace(original, records=[])
    assert read_dataset(tmp_path / "moved") == moved
    assert json.loads((tmp_path / "moved/metrics.json").read_text())["train"]["phrases"] == 3


def test_write_dataset_is_deterministic(tmp_path):
    (tmp_path / "other.yaml").write_text("{train: 1, val: 1, test: 1}")
    write_dataset(read_dataset(tmp_path / "other.yaml"), tmp_path / "second")
    for name in ("first", "second"):
        write_dataset(
            read_dataset(samples.write_refer(tmp_path / f"{name}-source")), tmp_path / name
        )
    write_dataset(read_dataset(tmp_path / "second"), tmp_path / "second")

    assert read_files(tmp_path / "first") == read_files(tmp_path / "second")


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [(MANIFEST, '{"format_version": 99}', "version 99"), ("records.jsonl", '{"id"', "damaged")],
)
def test_open_dataset_rejects_corrupt_or_newer_files(file, text, cause, tmp_path):
    write_dataset(read_dataset(samples.write_csv(tmp_path)), tmp_path / "out")
    (tmp_path / "out" / file).write_text(text)

    with pytest.raises(InputError, match=cause):
        open_dataset(tmp_path / "out")


def test_open_dataset_migrates_format_1(tmp_path):
    dataset = open_dataset(FORMAT_1 / "refer")

    first, crowded, _, imageless = dataset.records
    assert first.regions[0] == Region(
        (10, 20, 60, 80), "mug", "101", False, "d/instances.json, annotations[1]", 47
    )
    assert first.phrases[-1] == Phrase("giraffe", (), "d", None, "d/refs(unc).p, refs[6]")
    assert [phrase.targets for phrase in first.phrases] == [(1,), (1,), (0,), ()]
    assert hash_file(first.image) == first.sha256 and imageless.image is None
    assert crowded.regions[0].crowd and first.complete
    assert dataset.summarize_splits() == json.loads((FORMAT_1 / "refer/metrics.json").read_text())
    write_dataset(dataset, tmp_path)
    assert json.loads((tmp_path / MANIFEST).read_text())["format_version"] == 3
    assert [r.phrases for r in read_dataset(tmp_path).records] == [
        r.phrases for r in dataset.records
    ]


def test_open_dataset_migrates_format_2(tmp_path):
    write_dataset(read_dataset(samples.write_coco_with_metadata(tmp_path)), tmp_path / "prepared")
    expected, manifest_path = open_dataset(tmp_path / "prepared"), tmp_path / "prepared" / MANIFEST
    old_fields = {"format_version": 2, "lists_all_objects": {"d": True}}
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | old_fields))

    assert open_dataset(tmp_path / "prepared") == expected


def test_format_1_migration_preserves_completeness(tmp_path):
    dataset = open_dataset(FORMAT_1 / "odvg")

    assert list_phrases(dataset) == list_phrases(read_dataset(samples.write_odvg(tmp_path)))
    assert not any(r.complete for r in dataset.records)
