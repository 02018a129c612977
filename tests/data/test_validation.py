import itertools
import shutil

import pytest
from PIL import ExifTags, Image

from refexp.boxes import get_box_error
from refexp.config.data import PrepareConfig
from refexp.data.checks.boxes import check_record_boxes, find_invalid_boxes
from refexp.data.validation import check_data
from refexp.records import Record, Region
from tests.data import samples
from tests.data.samples import dump_json, write_image


def list_problems(path):
    return [str(problem) for problem in check_data(PrepareConfig(data=path))]


def write_transposed_image(path):
    """Stored as 160 x 120, and shown as 120 x 160."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_image(path, 50, exif=exif)


def write_csv_with_rows(directory, rows):
    path = samples.write_csv(directory)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(f"{row}\n" for row in rows)
    return path


def test_valid_edge_cases_report_no_problem(tmp_path):
    Image.new("L", (160, 120), 90).save(tmp_path / "grey.png")
    rows = [
        "grey.png,-2,-2,163,122,past the edge,,train",
        "grey.png,0,0,0.7,1,tiny,,train",
        "grey.png,0,0,0.7,1,tiny,,train",
        "grey.png,5,5,20,20,tiny,,train",
        "grey.png,,,,,nothing fits,,train",
    ]
    assert list_problems(write_csv_with_rows(tmp_path, rows)) == []


def test_one_run_lists_every_problem_by_row_with_its_likely_cause(tmp_path):
    samples.write_sample_images(tmp_path)
    write_image(tmp_path / "fractions.png", 10)
    write_transposed_image(tmp_path / "phone.jpg")
    (tmp_path / "page.jpg").write_text("<html></html>")
    content = write_image(tmp_path / "cut.png", 11).read_bytes()
    (tmp_path / "cut.png").write_bytes(content[: len(content) // 2])
    shutil.copy(tmp_path / "c.png", tmp_path / "copy.png")
    Image.open(tmp_path / "b.png").resize((320, 240)).save(tmp_path / "resaved.jpg", quality=90)
    rows = {
        "a.png,100,80,30,20,xywh,,train": ("is reversed", "would fit as x, y, width, height"),
        "a.png,100,80,250,190,xyxy added up,,train": ("far outside", "really x_max and y_max"),
        "a.png,900,900,2000,2000,elsewhere,,train": ("wholly outside", "not resized"),
        "fractions.png,0.1,0.2,0.5,0.9,mug,,train": ("normalised", "Multiply"),
        "phone.jpg,100,10,158,60,mug,,train": ("far outside the 120 x 160", "EXIF"),
        "page.jpg,1,1,9,9,mug,,train": ("page.jpg is not a picture",),
        "cut.png,1,1,9,9,mug,,train": ("cut.png cannot be read",),
        "copy.png,1,1,9,9,mug,,train": ("error:", "same file as c.png in test"),
        "resaved.jpg,1,1,9,9,mug,,train": ("warning:", "resized copy of b.png in val"),
        f"a.png,1,1,9,9,{'x' * 501},,train": ("501 characters",),
        f"a.png,2,2,9,9,mug,{'y' * 501},train": ("category has 501 characters", "limit of 500"),
        "a.png,1,1,9,9,?!,,train": ("warning:", "no words"),
        "a.png,1,1,nine,9,mug,,train": ("'nine' is not a number",),
        "a.png,1,1,9,9,mug,,holdout": ("'holdout' is unknown",),
    }

    actual = list_problems(write_csv_with_rows(tmp_path, rows))

    for number, (problem, expected) in enumerate(zip(actual, rows.values(), strict=True), start=8):
        for part in (f"d.csv, row {number}:", *expected):
            assert part in problem


def test_a_missing_image_does_not_hide_its_rows_problems(tmp_path):
    missing, reversed_box = list_problems(
        write_csv_with_rows(tmp_path, ["gone.png,50,1,9,9,mug,,val"])
    )
    assert "gone.png does not exist" in missing and "is reversed" in reversed_box


def test_declared_size_must_match_the_upright_image(tmp_path):
    path = samples.write_coco(tmp_path)
    document = samples.build_coco_document()
    document["images"][0]["file_name"] = "phone.jpg"
    document["images"][1]["width"] = 640
    write_transposed_image(tmp_path / "images/phone.jpg")

    rotated, resized = list_problems(dump_json(path, document))

    assert "phone.jpg is 120 x 160, but its labels say 160 x 120" in rotated and "EXIF" in rotated
    assert "images[1]: b.png is 160 x 120, but its labels say 640 x 120" in resized


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (",train", ",test", "error: the train split has no phrase"),
        ("phrase,category", "notes,shelf", "error: the data has no phrases and no categories"),
        ("phrase", "notes", "warning: the data has no phrases; not read: notes"),
    ],
)
def test_data_with_little_to_train_on(old, new, expected, tmp_path):
    path = samples.write_csv(tmp_path)
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    [problem] = list_problems(path)
    assert expected in problem


def test_percentages_get_a_warning(tmp_path):
    rows = [
        f"{write_image(tmp_path / f'{n}.png', n, (400, 300))},10,20,55.5,99,mug" for n in range(5)
    ]
    (tmp_path / "d.csv").write_text("\n".join(["image,x_min,y_min,x_max,y_max,phrase", *rows]))
    [problem] = list_problems(tmp_path / "d.csv")
    assert "percentages" in problem


def test_box_rules_agree_with_and_without_great_expectations():
    boxes = list(itertools.product([-20, -10, 0, 2, 100, 110, 111], repeat=4))
    records = [
        Record("a", None, 100, 100, "train", (Region(box, origin=str(box)),), ()) for box in boxes
    ]

    actual = find_invalid_boxes(records)

    assert actual == check_record_boxes(records)
    rejected = {problem.origin for problem in actual}
    assert rejected >= {str(box) for box in boxes if get_box_error(box, (100, 100))}
    assert "(-10, 0, 110, 2)" not in rejected and "(-10, 0, 111, 2)" in rejected
