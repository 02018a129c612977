import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from refexp import InputError
from tests.data import samples
from tests.data.samples import dump_json, list_phrases, read_dataset, write_image

EXPECTED = sorted(
    (name, split, text, tuple(box))
    for _, _, name, split, box, _, texts in samples.list_sample_objects()
    for text in texts
)


@pytest.mark.parametrize("write", samples.SAMPLE_WRITERS)
def test_every_format_gives_the_same_records(write, tmp_path):
    dataset = read_dataset(write(tmp_path))

    assert list_phrases(dataset) == EXPECTED
    first = dataset.records[0]
    assert (first.width, first.height) == (samples.WIDTH, samples.HEIGHT)
    assert [region.box for region in first.regions] == [(10, 20, 60, 80), (90.5, 10, 150, 70.25)]
    assert first.image.read_bytes() == write_image(tmp_path / "again.png", 0).read_bytes()
    complete = write in samples.SAMPLE_WRITERS[1:4]
    assert first.complete == complete
    assert first.lists_only_targets == (not complete)
    assert first.regions[0].category == ("mug" if write in samples.SAMPLE_WRITERS[:4] else None)


def test_coco_phrases_come_from_the_named_field(tmp_path):
    path = samples.write_coco(tmp_path)
    document = samples.build_coco_document()
    for annotation in document["annotations"]:
        annotation["attributes"] = {"says": annotation.pop("phrase")}
    dump_json(path, document)

    assert list_phrases(read_dataset(path)) == []
    assert list_phrases(read_dataset(path, phrase_field="says")) == EXPECTED
    with pytest.raises(InputError, match="no annotation has 'say'"):
        read_dataset(path, phrase_field="say")


def test_coco_reports_all_invalid_entries(tmp_path):
    path = samples.write_coco(tmp_path)
    document = samples.build_coco_document()
    del document["annotations"][0]["bbox"]
    document["annotations"][1]["bbox"] = [1, 2, None, 4]
    document["annotations"][3]["image_id"] = 77
    document["images"].append(document["images"][0])

    with pytest.raises(InputError) as raised:
        read_dataset(dump_json(path, document))

    for expected in (
        "annotations[0]: the field 'bbox' is missing",
        "annotations[1]: a box is four finite numbers",
        "annotations[3]: no readable entry in `images` has the id 77",
        "images[3]: the id 0 is used twice",
    ):
        assert expected in str(raised.value)


def test_odvg_keeps_phrases_with_several_targets(tmp_path):
    write_image(tmp_path / "a.png", 0)
    regions = [
        {"bbox": [[1, 2, 30, 40], [50, 2, 80, 40]], "phrase": "two mugs"},
        {"bbox": [50, 2, 80, 40], "phrase": "right\u2028mug"},
        {"bbox": [50, 2, 80, 40], "phrase": "mugs"},
        {"bbox": [1, 2, 30, 40], "phrase": "mugs"},
    ]
    line = {"filename": "a.png", "grounding": {"regions": regions}}
    (tmp_path / "d.json").write_text(2 * (json.dumps(line, ensure_ascii=False) + "\n"), "utf-8")

    dataset = read_dataset(tmp_path / "d.json")

    assert len(dataset.records[0].regions) == 2
    expected = [("two mugs", (0, 1)), ("right\u2028mug", (1,)), ("mugs", (0, 1))]
    assert [(p.text, p.targets) for p in dataset.records[0].phrases] == 2 * expected


def test_odvg_warns_about_one_box_with_two_categories(tmp_path):
    write_image(tmp_path / "a.png", 0)
    instances = [{"bbox": [1, 2, 30, 40], "category": name} for name in ("mug", "jar")]
    path = dump_json(
        tmp_path / "d.jsonl", {"filename": "a.png", "detection": {"instances": instances}}
    )
    assert "this box is 'jar' here and 'mug' in" in samples.format_problems(path)


def test_odvg_reads_json_array(tmp_path):
    lines = samples.write_odvg(tmp_path).read_text().splitlines()
    assert (
        list_phrases(read_dataset(dump_json(tmp_path / "d.json", list(map(json.loads, lines)))))
        == EXPECTED
    )


def test_embedded_parquet_merges_rows_by_image(tmp_path):
    image = {"bytes": write_image(tmp_path / "x.jpg", 0).read_bytes()}
    rows = [
        {"image": image, "answer": [f"mug {n}"], "bbox": [10.0 * n, 5, 8, 8]}
        | {"file_name": f"COCO_train2014_000000000072_{n}.jpg"}
        for n in range(2)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "testA-00000-of-00001.parquet")

    [record] = read_dataset(tmp_path).records

    assert (record.id, record.split) == ("COCO_train2014_000000000072.jpg", "testA")
    assert [phrase.target for phrase in record.phrases] == [0, 1]


def test_images_option_sets_image_directory(tmp_path):
    path = samples.write_coco(tmp_path / "labels")
    (tmp_path / "labels/images").rename(tmp_path / "photos")

    with pytest.raises(InputError, match=r"a\.png does not exist.*prepare\.images"):
        read_dataset(path)
    assert list_phrases(read_dataset(path, images=tmp_path / "photos")) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("d.json", b"{", "not valid JSON"),
        ("d.json", b"[1, 2]", "neither ODVG.*nor COCO"),
        ("d.json", b'{"images": 3}', "no list named 'images'"),
        ("d.json", b'{"images": [], "annotations": []}', "lists no images"),
        ("d.jsonl", b"3\n", "line 1"),
        ("d.csv", b"", "no header row"),
        ("d.csv", b"caf\xe9", "prepare.encoding"),
        ("d.parquet", b"PAR1", "cannot be read as parquet"),
        ("d.yaml", b"trian: 3", "trian"),
        ("d.xlsx", b"", "cannot be read as a workbook"),
        ("d.xls", b"", "save it as .xlsx"),
        ("d.xml", b"", "not valid XML"),
        ("d.xml", b"<svg/>", "neither Pascal VOC"),
        ("d.pdf", b"", "no known format"),
    ],
)
def test_invalid_dataset_file_is_rejected(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_dataset(tmp_path / name)
