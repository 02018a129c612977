import numpy as np
import pytest

from refexp import InputError
from tests.data import samples
from tests.data.samples import (
    EXPECTED_BOXES,
    dump_json,
    format_problems,
    list_boxes,
    list_phrases,
    rasterize_mask,
    read_dataset,
    write_image,
)


@pytest.fixture
def tasks(tmp_path):
    samples.write_sample_images(tmp_path)
    return samples.build_label_studio_tasks()


def test_cancelled_and_superseded_annotations_are_dropped(tasks, tmp_path):
    expected = [
        row
        for row in list_phrases(read_dataset(dump_json(tmp_path / "d.json", tasks)))
        if row[0] != "b.png"
    ]
    tasks[0]["annotations"] = [
        {"result": []},
        *tasks[0]["annotations"],
        {"result": [], "was_cancelled": True},
    ]
    tasks[1]["annotations"][0]["was_cancelled"] = True

    dataset = read_dataset(dump_json(tmp_path / "d.json", tasks))

    assert list_phrases(dataset) == expected
    assert dataset.dropped == {"cancelled_tasks": 1, "other_annotations_of_a_task": 1}


def test_unreviewed_predictions_are_not_mixed_with_annotations(tasks, tmp_path):
    tasks[1]["predictions"] = tasks[1].pop("annotations")

    dataset = read_dataset(dump_json(tmp_path / "d.json", tasks))

    assert [record.id for record in dataset.records] == ["a.png", "c.png"]
    assert dataset.dropped == {"tasks_not_yet_reviewed": 1}


def test_rectangle_rotates_in_pixels_about_top_left(tasks, tmp_path):
    # 40 x 12 pixels at (80, 30): rotated 90 degrees clockwise, it extends down and left.
    value = {"x": 50, "y": 25, "width": 25, "height": 10, "rotation": 90}
    tasks[1]["annotations"][0]["result"][0]["value"] |= value

    assert read_dataset(dump_json(tmp_path / "d.json", tasks)).records[1].regions[0].box == (
        68,
        30,
        80,
        70,
    )


@pytest.mark.parametrize(
    "url",
    [
        "/data/local-files/?d=photos/my%20shelf/b.png",
        "https://example.com/bucket/my%20shelf/b.png?token=1",
        "s3://bucket/my shelf/b.png",
    ],
)
def test_url_resolves_to_longest_local_suffix(url, tasks, tmp_path):
    image = write_image(tmp_path / "my shelf/b.png", 9)
    tasks[1]["data"]["image"] = url

    assert read_dataset(dump_json(tmp_path / "d.json", tasks)).split("val")[0].image == image


def test_uploads_with_same_name_are_rejected(tasks, tmp_path):
    tasks[1]["data"]["image"] = "/data/upload/7/ffffffff-a.png"
    with pytest.raises(InputError, match="both lead to"):
        read_dataset(dump_json(tmp_path / "d.json", tasks))


def test_multiple_text_areas_require_phrase_field(tasks, tmp_path):
    tasks[1]["annotations"][0]["result"][1]["from_name"] = "comment"
    path = dump_json(tmp_path / "d.json", tasks)

    with pytest.raises(InputError, match=r"\['comment', 'words'\]"):
        read_dataset(path)
    assert [row[0] for row in list_phrases(read_dataset(path, phrase_field="comment"))] == ["b.png"]


@pytest.mark.parametrize("url", ["/data/local-files/?d=monday/b.png", "s3://bucket/friday/b.png"])
def test_missing_image_does_not_match_same_basename(url, tasks, tmp_path):
    (tmp_path / "friday").mkdir()
    tasks[1]["data"]["image"] = url
    with pytest.raises(InputError, match=r"day/b\.png does not exist"):
        read_dataset(dump_json(tmp_path / "d.json", tasks))


def test_upload_resolves_to_original_file_name(tasks, tmp_path):
    image = (tmp_path / "b.png").rename(tmp_path / "my café (1).png")
    tasks[1]["data"]["image"] = "/data/upload/7/0a1b2c3d-my_caf%C3%A9_1.png"
    path = dump_json(tmp_path / "d.json", tasks)

    assert read_dataset(path).split("val")[0].image == image
    write_image(tmp_path / "my café [1].png", 9)
    with pytest.raises(InputError, match="may be any of"):
        read_dataset(path)


def test_a_polygon_gives_a_box_and_a_mask(tasks, tmp_path):
    value = {"points": [[10, 10], [50, 25], [25, 50]], "polygonlabels": ["leaf"]}
    tasks[1]["annotations"][0]["result"][0] |= {"type": "polygonlabels", "value": value}

    [region] = read_dataset(dump_json(tmp_path / "d.json", tasks)).split("val")[0].regions

    assert (region.category, region.box) == ("leaf", (16, 12, 80, 60))
    assert region.mask == ((16, 12, 80, 30, 40, 60),)


def test_an_accepted_prediction_is_still_model_labelled(tasks, tmp_path):
    tasks[1]["annotations"][0]["result"][1]["origin"] = "prediction"
    tasks[1]["predictions"] = [12]
    records = read_dataset(dump_json(tmp_path / "d.json", tasks)).records
    assert [r.id for r in records for p in r.phrases if p.model_labelled] == ["b.png"]


def get_shape(tasks):
    """Return the only shape of b.png."""
    return tasks[1]["annotations"][0]["result"][0]


def read_region(tasks, tmp_path):
    [region] = read_dataset(dump_json(tmp_path / "d.json", tasks)).split("val")[0].regions
    return region


def test_pasted_region_is_scaled_to_the_real_image_size(tasks, tmp_path):
    for result in tasks[0]["annotations"][0]["result"][2:]:
        result |= {"original_width": 640, "original_height": 200}
    path = dump_json(tmp_path / "d.json", tasks)
    assert list_boxes(read_dataset(path)) == EXPECTED_BOXES
    assert format_problems(path) == ""

    for result in tasks[1]["annotations"][0]["result"]:
        result |= {"original_width": 640, "original_height": 200}
    assert list_boxes(read_dataset(dump_json(path, tasks))) == EXPECTED_BOXES
    assert "drawn on 640 x 200 pixels, but b.png is 160 x 120" in format_problems(path)


@pytest.mark.parametrize(
    ("width", "height", "rotation", "expected"),
    [
        (25, -10, 0, (80, 48, 120, 60)),
        (-25, -10, 0, (40, 48, 80, 60)),
        (-25, 10, 90, (68, 20, 80, 60)),
    ],
)
def test_negative_size_extends_the_other_way(width, height, rotation, expected, tasks, tmp_path):
    value = {"x": 50, "y": 50, "width": width, "height": height, "rotation": rotation}
    get_shape(tasks)["value"] |= value
    assert read_region(tasks, tmp_path).box == expected


def test_ellipse_rotates_about_its_center(tasks, tmp_path):
    value = {"x": 50, "y": 50, "radiusX": 25, "radiusY": 10, "rotation": 90}
    get_shape(tasks).update(type="ellipselabels", value=value | {"ellipselabels": ["egg"]})

    region = read_region(tasks, tmp_path)

    assert (region.category, region.box) == ("egg", (68, 20, 92, 100))
    assert rasterize_mask(region.mask).sum() == pytest.approx(np.pi * 40 * 12, rel=0.01)


# label-studio-sdk's `encode_rle` of the mask below, with alpha 40 at row 23, column 31.
BRUSH_RLE = list(
    bytes.fromhex("00012c00391bff327700c9fffc08bc0327fff022f00c9fffc08bc023ff8ca3f8ff8000")
)


def test_brush_is_decoded_pixel_for_pixel(tasks, tmp_path):
    expected = np.zeros((120, 160), bool)
    expected[20:23, 30:50] = expected[23, 30] = True
    value = {"format": "rle", "rle": BRUSH_RLE, "brushlabels": ["leaf"]}
    get_shape(tasks).update(type="brushlabels", value=value)

    region = read_region(tasks, tmp_path)

    assert (region.category, region.box) == ("leaf", (30, 20, 50, 24))
    assert np.array_equal(rasterize_mask(region.mask), expected)
    value["rle"] = BRUSH_RLE[:-9]
    with pytest.raises(InputError, match="`rle` is truncated"):
        read_region(tasks, tmp_path)


def test_brush_literal_chunks_use_the_alpha_channel(tasks, tmp_path):
    # The browser writes chunks of distinct values, which may start in the middle of a pixel.
    header = f"{8:032b}{7:05b}" + "0010" * 4
    repeated = "1" + "00" + "001" + f"{0:08b}"
    literal = "0" + "00" + "101" + "".join(f"{value:08b}" for value in (255, 0, 9, 9, 0, 200))
    bits = (header + repeated + literal).ljust(128, "0")
    value = {"rle": list(int(bits, 2).to_bytes(16)), "brushlabels": ["leaf"]}
    get_shape(tasks).update(type="brushlabels", value=value, original_width=2, original_height=1)

    assert read_region(tasks, tmp_path).box == (80, 0, 160, 120)


def test_dropped_shape_makes_the_image_incomplete(tasks, tmp_path):
    get_shape(tasks).update(type="keypointlabels", value={"x": 5, "y": 5})
    records = read_dataset(dump_json(tmp_path / "d.json", tasks)).records
    assert [record.complete for record in records] == [True, False, True]


@pytest.mark.parametrize("is_value_list", [False, True])
def test_regions_go_to_their_own_image(is_value_list, tasks, tmp_path):
    first, second = (tasks[index]["annotations"][0]["result"] for index in (0, 2))
    for index, (tag, results) in enumerate([("left", first), ("right", second)]):
        for result in results:
            result["id"] += tag
            result |= {"to_name": "img", "item_index": index} if is_value_list else {"to_name": tag}
    data = {"pages": ["a.png", "c.png"]} if is_value_list else {"left": "a.png", "right": "c.png"}
    task = {"data": data | {"split": "val"}, "annotations": [{"result": first + second}]}
    path = dump_json(tmp_path / "d.json", [task])

    expected = [(name, "val", *rest) for name, _, *rest in EXPECTED_BOXES if name != "b.png"]
    assert list_boxes(read_dataset(path)) == expected


def test_image_tag_without_a_data_field_is_rejected(tasks, tmp_path):
    for index, result in enumerate(tasks[0]["annotations"][0]["result"]):
        result["to_name"] = "image" if index < 2 else "second"
    tasks[0]["data"]["other"] = "c.png"
    with pytest.raises(InputError, match=r"no field for \['second'\]"):
        read_dataset(dump_json(tmp_path / "d.json", tasks[:1]))


def test_renamed_image_tag_is_read_in_single_image_tasks(tasks, tmp_path):
    for task, tag in zip(tasks, ["image", "photo", "image"], strict=True):
        for result in task["annotations"][0]["result"]:
            result["to_name"] = tag
    assert list_boxes(read_dataset(dump_json(tmp_path / "d.json", tasks))) == EXPECTED_BOXES
