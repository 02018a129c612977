"""YOLO's split lists, class names and line layouts."""

import numpy as np
import pytest

from refexp import InputError
from tests.data.samples import (
    format_problems,
    list_splits,
    read_as_annotated,
    write_image,
    write_text,
)

ROW = "0 0.25 0.5 0.25 0.5"
BOX = (20, 30, 60, 90)


def write_dataset(root, stems, files, rows=ROW):
    for seed, stem in enumerate(stems):
        write_image(root / "images" / f"{stem}.png", seed)
        write_text(root / "labels" / f"{stem}.txt", rows)
    for name, text in files.items():
        write_text(root / name, text)
    return root


def read_regions(root, rows):
    write_dataset(root, ["a"], {"classes.txt": "mug\nbox"}, rows)
    return read_as_annotated(root).records[0].regions


@pytest.mark.parametrize(
    ("directory", "line"),
    [
        ("images", "./day1/{}.png"),
        ("lists/v2", "./../../images/day1/{}.png"),
        ("lists", "images/day1/{}.png"),
        (".", "C:\\work\\shelf\\images\\day1\\{}.png\r"),
        (".", "/content/renamed/{}.png"),
        (".", "{}"),
        (".", "images/day1/{0}.png labels/day1/{0}.txt"),
    ],
)
def test_listed_splits_are_kept_and_unlisted_images_are_dropped(directory, line, tmp_path):
    config, files = "names: [mug]\n", {}
    for split, stems in {"train": "ab", "val": "c", "test": "d"}.items():
        config += f"{split}: {directory}/my_{split}.txt\n"
        files[f"{directory}/my_{split}.txt"] = "\n".join(map(line.format, stems))
    write_dataset(tmp_path, [f"day1/{stem}" for stem in "abcde"], files | {"data.yaml": config})

    dataset = read_as_annotated(tmp_path / "data.yaml")

    assert list_splits(dataset) == {"a": "train", "b": "train", "c": "val", "d": "test"}
    assert dataset.dropped == {"images_that_no_split_lists": 1}


def test_dot_slash_starts_from_the_list_not_the_root(tmp_path):
    files = {"images/x/a.txt": "./1.png", "images/y/b.txt": "./1.png"}
    config = "names: [mug]\ntrain: images/x/a.txt\nval: images/y/b.txt"
    write_dataset(tmp_path, ["1", "x/1", "y/1"], files | {"data.yaml": config})

    records = read_as_annotated(tmp_path).records

    assert {r.id: r.split for r in records} == {"images/x/1.png": "train", "images/y/1.png": "val"}


def test_unnamed_directories_are_dropped_unless_named_for_a_missing_split(tmp_path):
    config = "names: [mug]\ntrain: [images/day1, images/day2]\nval: images/day3\ntest:"
    stems = ["day1/a", "day2/b", "day3/c", "rejected/d", "train/e", "test/f"]
    dataset = read_as_annotated(write_dataset(tmp_path, stems, {"data.yaml": config}))

    assert list_splits(dataset) == {"a": "train", "b": "train", "c": "val", "f": "test"}
    assert dataset.dropped == {"images_that_no_split_lists": 2}


@pytest.mark.parametrize(
    ("train_list", "expected"),
    [
        ("other.png", "error: train.txt: 2 images are in no split"),
        ("x/a.png\nother.png", "warning: train.txt: 1 of 2 lines match no file"),
        ("a.png", "error: train.txt: 'a.png' matches both images/x/a.png and images/y/a.png"),
    ],
)
def test_list_lines_that_do_not_match_one_file_are_reported(train_list, expected, tmp_path):
    write_dataset(tmp_path, ["x/a", "y/a"], {"classes.txt": "mug", "train.txt": train_list})
    assert expected in format_problems(tmp_path)


def test_label_file_named_like_a_split_is_not_a_list(tmp_path):
    write_text(tmp_path / "classes.txt", "mug")
    for seed, stem in enumerate(["train1", "test1"]):
        write_image(tmp_path / f"{stem}.png", seed)
        write_text(tmp_path / f"{stem}.txt", ROW)
    assert list_splits(read_as_annotated(tmp_path)) == {"train1": "", "test1": ""}


def test_config_may_give_absolute_split_paths(tmp_path):
    root = write_dataset(tmp_path / "shelf", ["x/a", "y/b"], {})
    config = f"names: [mug]\ntrain: {root}/images/x\nval: {root}/images/y"
    dataset = read_as_annotated(write_text(tmp_path / "configs/shelf.yaml", config))
    assert list_splits(dataset) == {"a": "train", "b": "val"}


@pytest.mark.parametrize(
    "rows",
    [
        f"{ROW} 0.2 0.4 2",  # Label Studio's keypoints
        f"{ROW} 0.0 0.0 0",
        f"{ROW} 0.0 0.0 0 0.0 0.0 0",
        f"{ROW} 0.2 0.4 2 0.3 0.5 1",
        f"{ROW} 0.87",  # Ultralytics' `save_txt`
        f"{ROW} 14",
        f"{ROW} 0.87 1",
        f"{ROW} 0.87 14",
        "0,0.25,0.5,0.25,0.5",
        "0 0,25 0,5 0,25 0,5",
        "# class x y w h\n\n0.0\t.25\t.5\t.25\t-.5\r\n",
    ],
)
def test_line_layouts_give_the_same_box(rows, tmp_path):
    assert [(region.box, region.mask) for region in read_regions(tmp_path, rows)] == [(BOX, None)]


@pytest.mark.parametrize("keypoints", [".7 .5 .8 .6", ".7 .5 .98 0 0 .03 .8 .6 .71"])
def test_keypoints_without_visibility_flags_are_not_a_polygon(keypoints, tmp_path):
    [region] = read_regions(tmp_path, f"0 .75 .5 .25 .5 {keypoints}")
    assert (region.box, region.mask) == ((100, 30, 140, 90), None)


@pytest.mark.parametrize(
    ("rows", "vertex_counts"),
    [
        ("0 .1 .1 .5 .25 .25 .5", [3]),
        ("0 .1 .1 .5 .25 .25 1", [3]),  # ends like track 1, but does not start with a box
        ("0 .5 .5 .6 .5 .6 1 .5 1", [4]),
        ("0 .5 .5 .6 .5 .6 .7 0 .8 .1 0\n1 .1 .1 .5 .25 .25 .5", [5, 3]),
        ("0 .1 .1 .5 .25 .25 .5 .9 1\n1 .2 .1 .5 .25 .25 .5 .9 2", [3, 3]),  # tracked
    ],
)
def test_polygons_are_not_read_as_boxes(rows, vertex_counts, tmp_path):
    regions = sorted(read_regions(tmp_path, rows), key=lambda region: region.origin)
    assert [len(region.mask[0]) // 2 for region in regions] == vertex_counts


@pytest.mark.parametrize("files", [{"data.yaml": "names: [mug, box]"}, {"a.names": "0 mug\n1 box"}])
def test_numpy_savetxt_labels_are_detected_in_a_directory(files, tmp_path):
    write_dataset(tmp_path, ["a"], files)
    np.savetxt(tmp_path / "labels/a.txt", [[1, 0.25, 0.5, 0.25, 0.5]])
    [region] = read_as_annotated(tmp_path).records[0].regions
    assert (region.category, region.box) == ("box", BOX)


@pytest.mark.parametrize(("files", "expected"), [({}, "class_0"), ({"classes.txt": "mug"}, "mug")])
def test_class_count_without_names_is_valid(files, expected, tmp_path):
    write_dataset(tmp_path, ["a"], files | {"data.yaml": "nc: 1\ntrain: images"})
    assert read_as_annotated(tmp_path / "data.yaml").records[0].regions[0].category == expected


ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{level}: &a{level} [{', '.join(9 * [f'*a{level - 1}'])}]\n" for level in range(1, 10)
)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("classes.txt", "mug\n \nbox", r"classes\.txt, line 2: category id 1 has an empty name"),
        ("data.yaml", "names:\n  0: mug\n  1:\n", "category id 1 has an empty name"),
        ("data.yaml", "names: {0: mug, 00: box}", "id 0 is used for both 'mug' and 'box'"),
        ("data.yaml", "names: [[mug, box]]", "must be text, not a list"),
        ("data.yaml", "nc: 3\nnames: [mug bottle, box]", "`nc` is 3, but there are 2"),
        ("data.yaml", "nc: 9999999999", "`nc` must be an integer"),
        ("data.yaml", "names: [mug]\ntrain: [[a]]", "`train` must be a path"),
        pytest.param("data.yaml", "names: " + 600 * "[" + 600 * "]", "nested", id="depth"),
        pytest.param("data.yaml", ALIASES + "names: *a9", "aliases", id="aliases"),
    ],
)
def test_invalid_config_is_rejected_with_a_short_error(name, text, cause, tmp_path):
    with pytest.raises(InputError, match=cause) as raised:
        read_as_annotated(write_dataset(tmp_path, ["a"], {name: text}))
    assert len(str(raised.value)) < 500


def test_label_file_that_matches_two_images_is_rejected(tmp_path):
    write_image(tmp_path / "images/a.jpg", 5)
    with pytest.raises(InputError, match=r"matches both images/a\.jpg and images/a\.png"):
        read_regions(tmp_path, ROW)
