"""Styles and masks."""

import json

import pytest
from pycocotools.coco import COCO

from refexp import InputError
from refexp.config.data import PrepareConfig
from refexp.data.dataset import open_dataset
from refexp.data.reading import read_without_splitting
from tests.data import samples
from tests.labelling.scripted import ScriptedModel, run


@pytest.mark.parametrize(
    ("options", "resumed"), [({}, 2), ({"style": "full"}, 0), ({"masks": True}, 0)]
)
def test_a_resumed_run_never_mixes_options(tmp_path, options, resumed):
    data, output_path = samples.write_coco(tmp_path / "in"), tmp_path / "labels.json"
    with pytest.raises(KeyboardInterrupt):
        run(data, output_path, model=ScriptedModel("{style}", stop_after=2))

    summary = run(data, output_path, model=ScriptedModel("{style}"), **options)

    phrases = {
        entry["model_phrase"] for entry in json.loads(output_path.read_text())["annotations"]
    }
    assert summary.resumed == resumed and phrases == {options.get("style", "short")}


def test_masks_are_added_only_to_regions_without_one(tiny_run, tiny_model, tmp_path):
    record = open_dataset(tiny_run / "dataset").split("test")[0]
    (tmp_path / "a.png").write_bytes(record.image.read_bytes())
    box, polygon = {"image_id": 1, "bbox": [20, 20, 90, 90]}, [[20, 20, 110, 20, 20, 110]]
    extras = [{"bbox": [0, 0, 200, 150]}, {"segmentation": polygon}, {"iscrowd": 1}]
    annotations = [{"id": n, **box, **extra} for n, extra in enumerate(extras)]
    images = [{"id": 1, "file_name": "a.png"}]
    (tmp_path / "in.json").write_text(json.dumps({"images": images, "annotations": annotations}))

    run(tmp_path / "in.json", tmp_path / "out.json", model=tiny_model, masks=True)

    coco = COCO(tmp_path / "out.json")
    predicted, annotated, crowd = coco.dataset["annotations"]
    expected = tiny_model.encode(record.image, [[0, 0, 200, 150]]).mask(0)
    assert (
        predicted["model_mask"] and expected.any() and (coco.annToMask(predicted) == expected).all()
    )
    assert (annotated["segmentation"], crowd["segmentation"]) == (polygon, [])
    assert "model_mask" not in annotated
    read_back = (
        read_without_splitting(PrepareConfig(data=tmp_path / "out.json"))[0].records[0].regions
    )
    assert sorted(region.model_mask for region in read_back) == [False] * (len(read_back) - 1) + [
        True
    ]


def test_format_without_masks_is_rejected_before_inference(tmp_path):
    data, model = samples.write_coco(tmp_path / "in"), ScriptedModel(stop_after=0)
    with pytest.raises(InputError, match="csv format cannot hold masks; choose"):
        run(data, tmp_path / "labels.csv", model=model, masks=True)


@pytest.mark.parametrize(
    ("classes", "custom_classes", "expected"),
    [
        (None, (), ("lamp", 0.5)),
        (None, ("pawn", "king"), ("king", 0.625)),
        (["mug", "Kettle"], ("king",), ("Kettle", 0.625)),
    ],
)
def test_proposals_get_a_category_and_a_score(classes, custom_classes, expected, tmp_path):
    samples.write_image(tmp_path / "photos/a.png", 0)
    model = ScriptedModel()
    model.custom_classes = custom_classes

    run(tmp_path / "photos", tmp_path / "labels.json", model=model, classes=classes)

    coco = COCO(tmp_path / "labels.json")
    [annotation] = coco.anns.values()
    assert (coco.cats[annotation["category_id"]]["name"], annotation["score"]) == expected
    assert [category["name"] for category in coco.cats.values()] == (classes or [expected[0]])


def test_changed_classes_do_not_resume(tmp_path):
    samples.write_sample_images(data := tmp_path / "photos")
    with pytest.raises(KeyboardInterrupt):
        run(data, tmp_path / "labels.csv", model=ScriptedModel(stop_after=2), classes=["mug"])

    assert run(data, tmp_path / "labels.csv", classes=["cup"]).resumed == 0
