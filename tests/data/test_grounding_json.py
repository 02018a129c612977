import pytest

from refexp import InputError
from refexp.data.dataset import open_dataset, write_dataset
from tests.data.samples import dump_json, read_dataset, write_image

MUG, SPOON = (90, 10, 150, 70), (10, 20, 60, 80)


def write_entries(directory, **overrides):
    entries = []
    for seed, split in enumerate(["train", "val", "test"]):
        write_image(directory / f"photos/{split}.png", seed)
        objects = [{"box": MUG, "names": ["mug", "cup"]}, {"box": SPOON}]
        phrases = [
            {"text": "the mug", "kind": "name", "targets": [0], "translations": {"es": "la taza"}},
            {"text": "both", "kind": "plural", "targets": [0, 1], "labelled_by": "model"},
            {"text": "the cat", "kind": "absent", "targets": []},
        ]
        entry = {"image": f"photos/{split}.png", "split": split}
        entries.append(entry | {"objects": objects, "phrases": phrases} | overrides)
    return dump_json(directory / "desk.json", entries)


def test_all_fields_survive_reading_and_preparing(tmp_path):
    write_dataset(read_dataset(write_entries(tmp_path / "input")), tmp_path / "prepared")

    for split in ("train", "val", "test"):
        [record] = open_dataset(tmp_path / "prepared").split(split)
        assert record.id == f"photos/{split}.png" and not record.complete
        assert {region.box: region.category for region in record.regions} == {
            MUG: "mug",
            SPOON: None,
        }
        assert [
            (p.text, p.kind, {record.regions[i].box for i in p.targets}, p.model_labelled)
            for p in record.phrases
        ] == [
            ("the mug", "name", {MUG}, False),
            ("both", "plural", {MUG, SPOON}, True),
            ("the cat", "absent", set(), False),
        ]
        assert [p.translations for p in record.phrases] == [(("es", "la taza"),), (), ()]


@pytest.mark.parametrize(
    ("fields", "options"), [({"labelled_by": "model"}, {}), ({}, {"model_labelled": True})]
)
def test_entry_or_setting_marks_all_phrases_as_model_labeled(fields, options, tmp_path):
    dataset = read_dataset(write_entries(tmp_path, **fields), **options)
    assert {p.model_labelled for record in dataset.records for p in record.phrases} == {True}


@pytest.mark.parametrize("targets", [[2], [-1], [True], 0, None])
def test_invalid_targets_are_rejected(targets, tmp_path):
    path = write_entries(tmp_path, phrases=[{"text": "the mug", "targets": targets}])
    with pytest.raises(InputError, match=r"\[0\], phrases\[0\]: targets must list indexes"):
        read_dataset(path)
