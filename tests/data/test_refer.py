import pickle
import shutil
from pathlib import Path

import pytest

from refexp import InputError
from tests.data import samples
from tests.data.samples import dump_json, list_phrases, read_dataset, write_refer


class SideEffectPayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickle_with_global_is_rejected_without_execution(tmp_path):
    directory = write_refer(tmp_path)
    (directory / "refs(unc).p").write_bytes(pickle.dumps([SideEffectPayload(tmp_path / "ran")]))

    with pytest.raises(InputError, match=r"refs\(unc\)\.p is refused: it names pathlib"):
        read_dataset(directory)
    assert not (tmp_path / "ran").exists()


def test_python_2_byte_strings_are_read(tmp_path):
    directory = write_refer(tmp_path)
    ref = b"(dS'image_id'\nI0\nsS'ann_id'\nI100\nsS'split'\nS'train'\nsS'sentences'\n"
    (directory / "refs(unc).p").write_bytes(b"(l" + ref + b"(l(dS'sent'\nS'caf\\xe9'\nsasa.")

    assert read_dataset(directory).records[0].phrases[0].text == "café"


def test_datasets_merge_by_box_despite_id_collisions(tmp_path):
    single = read_dataset(write_refer(tmp_path, "one"))
    document, refs = samples.build_coco_document(), samples.build_refs()
    for entries, key in ((document["annotations"], "id"), (refs, "ann_id")):
        entries[0][key], entries[1][key] = entries[1][key], entries[0][key]
    document["annotations"].reverse()
    write_refer(tmp_path, "two", refs, document, split_by="umd")

    merged = read_dataset(tmp_path)

    assert list_phrases(merged) == sorted(2 * list_phrases(single))
    assert [len(record.regions) for record in merged.records] == [2, 1, 2]
    assert {phrase.source for phrase in merged.records[0].phrases} == {"one", "two"}


def test_dataset_without_image_files_adds_only_training_records(tmp_path):
    single = read_dataset(write_refer(tmp_path / "small"))
    document, refs = samples.build_coco_document(), samples.build_refs()
    for number, split in ((8, "train"), (9, "val")):
        document["images"].append({"id": number, "file_name": f"{number}", "width": 9, "height": 9})
        document["annotations"].append({"id": number, "image_id": number, "bbox": [1, 1, 5, 5]})
        refs.append(refs[1] | {"ann_id": number, "image_id": number, "split": split})
    write_refer(tmp_path / "large", "d", refs, document)
    shutil.rmtree(tmp_path / "large/images")
    (tmp_path / "both").mkdir()
    for name in ("small", "large"):
        (tmp_path / "both" / name).symlink_to(tmp_path / name)

    merged = read_dataset(tmp_path / "both", missing_images="keep")

    assert list_phrases(merged) == [("8", "train", "left mug", (1, 1, 6, 6)), *list_phrases(single)]
    assert [record.image is None for record in merged.records] == [True, False, False, False]
    assert merged.dropped == {"evaluation_images_without_photograph": 1}
    with pytest.raises(InputError, match="does not exist"):
        read_dataset(tmp_path / "both")


def test_split_precedence_is_test_then_val_then_train(tmp_path):
    refs = samples.build_refs()
    write_refer(tmp_path, "one")
    overrides = [(1, "val"), (2, "test"), (3, "testAB")]
    write_refer(tmp_path, "two", [refs[index] | {"split": split} for index, split in overrides])

    dataset = read_dataset(tmp_path)

    assert [(r.id, r.split, [p.source for p in r.phrases]) for r in dataset.records] == [
        ("a.png", "val", ["two"]),
        ("b.png", "test", ["two"]),
        ("c.png", "test", ["one", "one"]),
        ("c.png#testA", "testA", ["two"]),
        ("c.png#testB", "testB", ["two"]),
    ]
    assert dataset.dropped == {"training_images_also_evaluated": 1, "val_images_also_tested": 1}


def test_different_images_with_same_name_are_rejected(tmp_path):
    write_refer(tmp_path / "x")
    write_refer(tmp_path / "y")
    samples.write_image(tmp_path / "y/images/mscoco/images/train2014/a.png", 99)

    with pytest.raises(InputError, match=r"a\.png names images that differ"):
        read_dataset(tmp_path)


def test_split_by_chooses_among_refs_files(tmp_path):
    directory = write_refer(tmp_path)
    write_refer(tmp_path, ref_entries=samples.build_refs()[:1], split_by="google")

    assert len(read_dataset(directory).records) == 3
    assert len(read_dataset(directory, split_by="google").records) == 1
    assert read_dataset(directory).split_by == {"d": "unc"}
    with pytest.raises(InputError, match="one of google, unc"):
        read_dataset(directory, split_by="umd")


def test_grefcoco_keeps_phrases_with_no_target_or_several(tmp_path):
    directory = write_refer(tmp_path)
    (directory / "refs(unc).p").unlink()
    ref = samples.build_refs()[1]
    dump_json(
        directory / "grefs(unc).json", [ref | {"ann_id": ids} for ids in ([101], [-1], [100, 101])]
    )

    dataset = read_dataset(directory)

    assert [phrase.targets for phrase in dataset.records[0].phrases] == [(0,), (), (0, 1)]
