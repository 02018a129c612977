"""COCO's categories, crowds, masks and grounding spans."""

import pytest

from refexp import InputError
from tests.data import samples
from tests.data.samples import (
    HEIGHT,
    WIDTH,
    dump_json,
    format_problems,
    read_as_annotated,
    write_image,
)

RLE = {"size": [HEIGHT, WIDTH], "counts": [1220, 60, 60, 60, WIDTH * HEIGHT - 1400]}


@pytest.fixture
def document():
    return samples.build_coco_document()


@pytest.fixture
def write_document(tmp_path):
    return lambda document: dump_json(samples.write_coco(tmp_path), document)


@pytest.mark.parametrize(
    ("category", "cause"),
    [
        ({"id": "47", "name": "jar"}, "category id 47 is used for both 'mug' and 'jar'"),
        ({"id": 5, "name": " "}, "category id 5 has an empty name"),
    ],
)
def test_invalid_category_is_rejected(category, cause, document, write_document):
    document["categories"].append(category)
    with pytest.raises(InputError, match=rf"categories\[3\]: {cause}"):
        read_as_annotated(write_document(document))


def test_unknown_category_id_is_rejected(document, write_document):
    document["annotations"][2]["category_id"] = 45
    with pytest.raises(InputError, match=r"annotations\[2\]: category id 45 has no name"):
        read_as_annotated(write_document(document))


def test_missing_category_list_gives_a_warning(document, write_document):
    del document["categories"]
    assert format_problems(write_document(document)).startswith("warning: d.json: there is no `cat")


def test_cvat_brush_masks_are_not_crowds(document, write_document):
    document["annotations"][0] |= {"iscrowd": 1, "segmentation": RLE}
    document["annotations"][1] |= {"iscrowd": 1, "segmentation": RLE}
    document["annotations"][1]["attributes"] = {"occluded": False}

    for crowds, expected in (("auto", False), ("keep", True)):
        regions = read_as_annotated(write_document(document), crowds=crowds).records[0].regions
        assert {region.id: region.crowd for region in regions} == {"100": True, "101": expected}


def test_box_is_derived_from_rle_if_missing(document, write_document):
    document["annotations"][2] |= {"bbox": [], "segmentation": RLE}
    assert read_as_annotated(write_document(document)).records[1].regions[0].box == (10, 20, 12, 80)


def write_grounding(directory, captions, annotations):
    write_image(directory / "a.png", 0)
    document = {
        "images": [
            {"id": index, "file_name": "a.png", "caption": caption}
            for index, caption in enumerate(captions)
        ],
        "annotations": [
            {"id": index, "image_id": image_id, "category_id": 1, "bbox": [x, 0, 9, 9]}
            | {"tokens_positive": spans}
            for index, (image_id, x, spans) in enumerate(annotations)
        ],
        "categories": [{"id": 1, "name": "object"}],
    }
    return dump_json(directory / "d.json", document)


def test_grounding_spans_become_phrases(tmp_path):
    captions = ["two mugs near a tall, green jar", "le café"]
    annotations = [
        *((0, 10, [[0, 8]]), (0, 20, [[0, 8]]), (0, 30, [[28, 31], [14, 20]])),
        *((1, 10, [[3, 7]]), (1, 40, [])),
    ]

    [record] = read_as_annotated(write_grounding(tmp_path, captions, annotations)).records

    phrases = {phrase.text: phrase.targets for phrase in record.phrases}
    assert phrases == {"two mugs": (0, 1), "a tall jar": (2,), "café": (0,)}
    assert [region.category for region in record.regions] == 4 * [None]
    assert not record.complete


@pytest.mark.parametrize(
    ("caption", "cause"), [("a mug", "the caption has 5 characters"), (None, "needs a `caption`")]
)
def test_grounding_span_outside_its_caption_is_rejected(caption, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_as_annotated(write_grounding(tmp_path, [caption], [(0, 10, [[2, 9]])]))
