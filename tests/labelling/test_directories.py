"""Partly labeled input directories, and YOLO output directories."""

import pytest

from refexp import InputError
from tests.data import samples
from tests.data.samples import dump_json, list_boxes, read_dataset, write_image
from tests.labelling.scripted import run

PROPOSED_BOX = (1, 2, 30.1235, 40)


def write_partial_yolo(directory):
    for seed, name in enumerate(["annotated", "empty", "new"]):
        write_image(directory / f"images/{name}.png", seed)
    (directory / "labels").mkdir()
    (directory / "labels/annotated.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (directory / "labels/empty.txt").touch()
    (directory / "classes.txt").write_text("mug\n")
    return directory


def write_partial_coco(directory):
    images = [{"id": 0, "file_name": "annotated.png"}, {"id": 1, "file_name": "empty.png"}]
    annotations = [{"id": 0, "image_id": 0, "bbox": [40, 30, 80, 60]}]
    for seed, name in enumerate(["annotated", "empty", "new"]):
        write_image(directory / f"{name}.png", seed)
    dump_json(directory / "instances.json", {"images": images, "annotations": annotations})
    return directory


@pytest.mark.parametrize("write", [write_partial_yolo, write_partial_coco])
def test_unannotated_images_get_proposals_and_empty_ones_are_counted(write, tmp_path):
    summary = run(write(tmp_path / "input"), tmp_path / "labels.json")

    assert {
        record.image.stem: ([region.box for region in record.regions], record.complete)
        for record in read_dataset(tmp_path / "labels.json").records
    } == {
        "annotated": ([(40, 30, 120, 90)], True),
        "empty": ([], True),
        "new": ([PROPOSED_BOX], False),
    }
    assert summary.left_out == {"new boxes for images that the data lists with no objects": 1}


def test_yolo_output_keeps_boxes_and_counts_dropped_phrases(tmp_path):
    data, output_directory = samples.write_coco(tmp_path / "input"), tmp_path / "yolo"

    for _ in range(2):  # An unedited output is replaced.
        summary = run(data, output_directory, "yolo")

    assert list_boxes(read_dataset(output_directory)) == list_boxes(read_dataset(data))
    assert (summary.phrases, summary.left_out) == (0, {"phrases": 6})
    assert {path.name for path in tmp_path.iterdir()} == {"input", "yolo"}


@pytest.mark.parametrize(
    "edit",
    [lambda path: path.write_text(""), lambda path: path.rename(path.with_stem("a2"))],
)
def test_edited_yolo_output_requires_overwrite(edit, tmp_path):
    data, output_directory = samples.write_coco(tmp_path / "input"), tmp_path / "yolo"
    run(data, output_directory, "yolo")
    edit(output_directory / "labels/train/a.txt")

    with pytest.raises(InputError, match="--overwrite"):
        run(data, output_directory, "yolo")
    run(data, output_directory, "yolo", overwrite=True)
    [label_path] = (output_directory / "labels/train").iterdir()
    assert len(label_path.read_text().splitlines()) == 2


def test_overwrite_never_deletes_the_input_images(tmp_path):
    image = write_image(tmp_path / "yolo/images/a.png", 0)
    (tmp_path / "d.csv").write_text("image,x,y,w,h,category\nyolo/images/a.png,1,2,9,9,mug")

    for data in (image.parent, tmp_path / "d.csv"):
        with pytest.raises(InputError, match="the input"):
            run(data, tmp_path / "yolo", "yolo", overwrite=True)
    assert image.exists()
