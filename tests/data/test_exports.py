"""Directory layouts that annotation tools export."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_masks

from refexp import InputError
from refexp.data.formats.common.geometry import parse_segmentation
from tests.data import samples
from tests.data.samples import (
    EXPECTED_BOXES,
    build_single_box_coco,
    build_voc_xml,
    dump_json,
    format_problems,
    list_boxes,
    read_dataset,
    write_image,
    write_text,
    write_yolo,
)

NAMES = "names: [mug, bottle, box]\n"
STALE = "train: C:\\me\\xtrain\\images\nval: /me/xval/images\ntest: [../xtest/images]\n"
LISTS = {f"{split}.txt": f"data/obj/{name}\n" for name, split, _ in samples.SAMPLE}


@pytest.mark.parametrize(
    ("image", "label", "files"),
    [
        ("x{}/images", "x{}/labels", {"data.yaml": NAMES + STALE}),
        ("images/{}", "labels/{}", {"shelf.yml": "names: {0: mug, 2: box, 1: bottle}"}),
        ("images/{}", "labels/{}", {"data.yaml": NAMES + "train: images/train\nval: images/train"}),
        ("{}", "{}", {"classes.txt": "mug\r\nbottle\r\nbox\r\n\r\n"}),
        ("obj", "obj", {"obj.names": "mug\nbottle\nbox", **LISTS}),
        ("photos", "obj_{}_data", {"obj.names": "mug\nbottle\nbox"}),
    ],
)
def test_yolo_layouts(image, label, files, tmp_path):
    dataset = read_dataset(write_yolo(tmp_path, image, label, files))

    assert list_boxes(dataset) == EXPECTED_BOXES
    assert all(r.complete for r in dataset.records)


def test_yolo_reads_polygons_numeric_class_names_and_empty_labels(tmp_path):
    write_text(tmp_path / "data.yaml", "names: [007, null]")
    write_text(
        tmp_path / "labels/0.txt", "0 0.1 0.1 0.5 0.25 0.25 0.5\n1 .5 .5 .5 .5 0.9\n0 .5 .5 0 .1"
    )
    write_text(tmp_path / "labels/1.txt", "")
    write_text(tmp_path / "labels/gone.txt", "0 .5 .5 .5 .5")
    for number in range(3):
        write_image(tmp_path / f"images/{number}.png", number)

    dataset = read_dataset(tmp_path / "data.yaml")

    assert [(g.category, g.box, g.mask) for g in dataset.records[0].regions] == [
        ("007", (16, 12, 80, 60), ((16, 12, 80, 30, 40, 60),)),
        ("null", (40, 30, 120, 90), None),
    ]
    assert [r.complete for r in dataset.records] == [True, True, False]
    assert dataset.dropped == {
        "boxes_without_width_or_height": 1,
        "label_files_without_a_picture": 1,
    }


def test_yolo_reports_each_invalid_line(tmp_path):
    write_yolo(tmp_path, "images", "labels", {})
    with pytest.raises(InputError, match="not the names of their classes"):
        read_dataset(tmp_path)
    write_text(tmp_path / "classes.txt", "mug\nbottle\nbox")
    write_text(tmp_path / "labels/b.txt", "3 .5 .5 .1 .1\n0 80 60 20 20\n0 .5 .5\nmug .5 .5 .1 .1")

    problems = format_problems(tmp_path).splitlines()

    causes = ["category id 3 has no name", "not pixels", "a line is a class", "is not numbers"]
    for number, (problem, cause) in enumerate(zip(problems, causes, strict=True), start=1):
        assert f"labels/b.txt, line {number}: " in problem and cause in problem


@pytest.mark.parametrize(("image", "label"), [("JPEGImages", "Annotations"), ("{}", "{}")])
def test_voc_layouts(image, label, tmp_path):
    write_text(tmp_path / "ImageSets/Main/trainval.txt", "a\nb\n")
    write_text(tmp_path / "ImageSets/Main/mug_test.txt", "a -1\n")
    for seed, (name, split, objects_in_image) in enumerate(samples.SAMPLE):
        write_image(tmp_path / image.format(split) / name, seed)
        write_text(
            tmp_path / label.format(split) / f"{name[0]}.xml",
            build_voc_xml("a.png", objects_in_image),
        )
        write_text(tmp_path / f"ImageSets/Main/{split}.txt", f"{name[0]}\r\n" * (split != "train"))

    assert list_boxes(read_dataset(tmp_path)) == EXPECTED_BOXES


@pytest.mark.parametrize("format", ["coco", "voc", "cvat"])
def test_cvat_rotation_is_about_box_center(format, tmp_path):
    write_image(tmp_path / "images/a.png", 0)
    if format == "coco":
        dump_json(tmp_path / "d.json", build_single_box_coco("a.png", attributes={"rotation": 30}))
    elif format == "voc":
        rotation = (
            "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
        )
        write_text(
            tmp_path / "Annotations/a.xml",
            build_voc_xml("a", [((40, 50, 120, 70), "bar", [])], rotation),
        )
    else:
        box = '<box label="bar" xtl="40" ytl="50" xbr="120" ybr="70" rotation="30"/>'
        write_text(
            tmp_path / "d.xml", f'<annotations><image name="a.png">{box}</image></annotations>'
        )

    [(_, _, category, box)] = list_boxes(read_dataset(tmp_path))

    half_width, half_height = 40 * 3**0.5 / 2 + 10 / 2, 40 / 2 + 10 * 3**0.5 / 2
    assert category == "bar"
    assert box == pytest.approx(
        (80 - half_width, 60 - half_height, 80 + half_width, 60 + half_height), abs=1e-3
    )


@pytest.mark.parametrize(
    ("image", "label"),
    [("{}", "{}/_annotations.coco.json"), ("images/{}", "annotations/instances_{}.json")],
)
def test_coco_split_is_inferred_from_path(image, label, tmp_path):
    for seed, split in enumerate(("Train", "valid", "test2017")):
        write_image(tmp_path / image.format(split) / "1.png", seed)
        dump_json(tmp_path / label.format(split), build_single_box_coco("1.png"))
    dump_json(
        tmp_path / "annotations/captions.json", {"images": [], "annotations": [{"caption": "a"}]}
    )

    records = read_dataset(tmp_path).records

    assert {r.split: r.image.parent.name for r in records} == {
        "train": "Train",
        "val": "valid",
        "test": "test2017",
    }
    assert len({record.id for record in records}) == 3


def test_only_one_stale_prefix_maps_to_a_directory(tmp_path):
    samples.write_sample_images(tmp_path / "images")
    document = samples.build_coco_document()
    for entry in document["images"]:
        entry["file_name"] = "D:\\work\\monday\\" + entry["file_name"]
    path = dump_json(tmp_path / "result.json", document)

    assert list_boxes(read_dataset(path)) == EXPECTED_BOXES
    assert "there is no directory D:/work/monday" in format_problems(path)
    document["images"][2]["file_name"] = "D:\\work\\friday\\c.png"
    with pytest.raises(InputError, match=r"friday/c\.png does not exist"):
        read_dataset(dump_json(path, document))
    document["images"][2]["file_name"] = "a.png"
    with pytest.raises(InputError, match="both lead to"):
        read_dataset(dump_json(path, document))


def test_directory_merges_formats_and_follows_symlinks(tmp_path):
    samples.write_refer(tmp_path / "all")
    write_image(tmp_path / "disk/images/extra.png", 7)
    document = build_single_box_coco("extra.png")
    document["images"][0] |= {"split": "val", "captions": ["A bar."]}
    dump_json(tmp_path / "disk/instances.json", document)
    (tmp_path / "all/more").symlink_to(tmp_path / "disk")

    dataset = read_dataset(tmp_path / "all")

    assert list_boxes(dataset) == [*EXPECTED_BOXES, ("extra.png", "val", "bar", (40, 50, 120, 70))]
    assert dataset.records[-1].captions == ("A bar.",)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"shapes": [{"label": "mug", "points": [[1, 2], [30, 40]]}]}'),
        ("kitti/a.txt", "mug 0.00 0 -1.5 10 20 60 80"),
        ("instances.jsonl", ""),
        ("_annotations.csv", "a.png,10,20,60,80,mug"),
    ],
)
def test_unknown_annotation_format_is_rejected(name, text, tmp_path):
    write_image(tmp_path / "a.png", 0)
    write_text(tmp_path / "notes.txt", "Taken on 2 May 2024 at 10:30")
    dump_json(tmp_path / "camera.json", {"iso": 100})
    assert len(read_dataset(tmp_path).records) == 1
    write_text(tmp_path / name, text)

    with pytest.raises(InputError, match=f"{name} seems to hold annotations"):
        read_dataset(tmp_path)
    assert len(read_dataset(tmp_path, format="images").records) == 1


def test_directory_reports_unlisted_images_and_conflicting_files(tmp_path):
    table = samples.write_csv(tmp_path)
    write_image(tmp_path / "later/d.png", 5)
    assert "no annotation lists (1), such as later/d.png" in format_problems(tmp_path)

    path = dump_json(tmp_path / "d.json", samples.build_coco_document())
    with pytest.raises(InputError, match="both label the same images"):
        read_dataset(tmp_path)
    assert list_boxes(read_dataset(tmp_path, format="coco")) == list_boxes(read_dataset(table))

    path.write_text(path.read_text()[:-9])
    with pytest.raises(InputError, match=r"d\.json is not valid JSON"):
        read_dataset(tmp_path)


def test_run_directory_inside_data_is_skipped(tmp_path):
    samples.write_csv(tmp_path)
    shutil.copytree(Path(__file__).parent / "format-1/refer", tmp_path / "run/dataset")
    assert format_problems(tmp_path) == "warning: run: refexp's own output is not read"


@given(st.lists(st.integers(0, 3000), min_size=1, max_size=8))
def test_rle_compression_matches_pycocotools(runs):
    runs = [runs[0], *(run + 1 for run in runs)]
    pixels = np.repeat(np.arange(len(runs)) % 2, runs).astype(np.uint8)
    expected = coco_masks.encode(np.asfortranarray(pixels[:, None]))["counts"].decode()
    assert parse_segmentation({"counts": runs}) == expected


def test_yolo_config_path_sets_dataset_root(tmp_path):
    write_yolo(tmp_path / "sets/shelf", "images/{}", "labels/{}", {})
    path = write_text(
        tmp_path / "configs/shelf.yaml", NAMES + "path: ../sets/shelf\ntrain: images/train"
    )
    assert list_boxes(read_dataset(path)) == EXPECTED_BOXES


def test_names_are_unicode_and_whitespace_normalized(tmp_path):
    image = write_image(tmp_path / "cafe\u0301.png", 0)
    rows = "caf\xe9.png,1,2,30,40,th\xe9\xa0pot\ncafe\u0301.png,5,6,30,40,the\u0301  pot"
    [record] = read_dataset(write_text(tmp_path / "d.csv", "image,x,y,w,h,class\n" + rows)).records
    assert record.image == image and {region.category for region in record.regions} == {"thé pot"}


@pytest.mark.parametrize("category", ["MUG", "mug.", "\uff4d\uff55\uff47"])
def test_class_spelled_two_ways_gives_a_warning(category, tmp_path):
    write_image(tmp_path / "a.png", 0)
    rows = f"a.png,1,2,30,40,mug\na.png,5,6,30,40,{category}"
    problems = format_problems(write_text(tmp_path / "d.csv", "image,x,y,w,h,class\n" + rows))
    assert f"row 3: {category!r} and 'mug' are read as two classes" in problems


def test_phrases_are_unicode_normalized(tmp_path):
    write_image(tmp_path / "a.png", 0)
    path = write_text(tmp_path / "d.csv", "image,x,y,w,h,phrase\na.png,1,2,30,40,the\u0301 pot")
    assert read_dataset(path).records[0].phrases[0].text == "th\xe9 pot"


def test_mask_with_wrong_size_is_dropped_and_box_is_kept(tmp_path):
    document = samples.build_coco_document()
    document["annotations"][2]["segmentation"] = {"size": [2, 2], "counts": ["1", "3"]}
    dataset = read_dataset(dump_json(samples.write_coco(tmp_path), document))
    assert list_boxes(dataset) == EXPECTED_BOXES and dataset.records[1].regions[0].mask is None
    assert dataset.dropped == {"masks_of_another_size_than_their_image": 1}
