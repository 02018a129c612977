"""supervision, and notebooks."""

import io
import pickle
import sys
from dataclasses import asdict, replace
from types import ModuleType

import numpy as np
import pytest
import supervision as sv
from PIL import Image, ImageChops
from skimage import data

import refexp
from refexp import Description, InputError, Match
from refexp.inference.detections import compute_class_id
from refexp.results import Detection
from refexp.structures.parse_tree import Entity, Parse

IMAGE = Image.radial_gradient("L").resize((1600, 400)).convert("RGB")
BOXES = [[100.0, 100.0, 400.0, 300.0], [1000.0, 100.0, 1400.0, 300.0]]
BOTH = Match("both", "found", BOXES[1], 1, 0.75, None, [], BOXES[::-1], [1, 0])
NOTHING = Match("no cat", "absent", None, None, 0.0, None, [], [], [])


def test_detections_round_trip_preserves_fields(tiny_model):
    masks = np.random.default_rng(0).random((2, 400, 1600)) < 0.5
    ids = {"class_id": np.array([7, 3]), "tracker_id": np.array([40, 41])}
    names = {"class_name": np.array(["star", "mug"])}
    given = sv.Detections(np.array(BOXES), masks, np.array([0.1, 0.2]), data=names, **ids)

    scene = tiny_model.encode(IMAGE, given)
    returned = scene.to_supervision(BOTH)

    assert (scene.boxes, scene.labels) == (BOXES, ["star", "mug"])
    assert (scene.mask(1) == masks[1]).all() and (returned.mask == masks[::-1]).all()
    assert (returned.class_id.tolist(), returned.tracker_id.tolist()) == ([3, 7], [41, 40])
    assert returned["class_name"].tolist() == ["mug", "star"] and returned["phrase"][0] == "both"
    assert returned.confidence.tolist() == [0.75, 0.75] and given.confidence.tolist() == [0.1, 0.2]
    assert list(given.data) == ["class_name"] and not len(scene.to_supervision(NOTHING))
    assert tiny_model.encode(IMAGE, sv.Detections.empty()).find("star").status == "absent"
    with pytest.raises(InputError, match="masks are 1600 x 400, and the image is 1600 x 401"):
        tiny_model.encode(IMAGE.resize((1600, 401)), given)


def test_to_supervision_output_can_be_annotated(tiny_model):
    scene = tiny_model.encode(IMAGE, BOXES, ["star", None])
    descriptions = Description(1, BOXES[1], "right one", True, 0.5)

    detections = scene.to_supervision([BOTH, NOTHING, descriptions], masks=True)

    assert detections.xyxy.tolist() == [BOXES[1], BOXES[0], BOXES[1]]
    assert detections["class_name"].tolist() == ["object", "star", "object"]
    assert (detections.mask[1] == scene.mask(0)).all()
    drawn = sv.BoxAnnotator().annotate(np.array(IMAGE), detections)
    assert (drawn != np.array(IMAGE)).any()
    assert scene.to_supervision([], masks=True).mask.shape == (0, 400, 1600)


def test_class_ids_are_stable_across_calls_and_survive_nms(tiny_model):
    scene = tiny_model.encode(IMAGE, BOXES)
    cup, spoon = Detection(0, BOXES[0], "cup", 0.5), Detection(0, BOXES[0], "spoon", 0.25)

    separate = sv.Detections.merge([scene.to_supervision(item) for item in (cup, spoon, cup)])
    together = scene.to_supervision([spoon, cup])

    assert separate.class_id[:2].tolist() == together.class_id[::-1].tolist()
    assert sorted(separate.with_nms()["class_name"]) == ["cup", "spoon"]
    assert together.confidence.tolist() == [0.25, 0.5]
    assert (
        compute_class_id("cup") == together.class_id[1] == 0xC6171781D65F
    )  # printf cup | sha256sum


def test_each_box_of_a_match_has_its_own_score(tiny_model):
    detections = tiny_model.encode(IMAGE, BOXES).to_supervision(replace(BOTH, scores=[0.5, 0.25]))
    assert detections.confidence.tolist() == [0.5, 0.25]


def test_class_name_is_the_requested_noun(monkeypatch):
    boxes = [[170, 15, 412, 305], [325, 65, 425, 325]]
    scene = refexp.load(mode="fast").encode(data.coffee(), boxes, ["coffee cup", "spoon"])

    def get_class_names(phrase, indexes):
        match = replace(BOTH, phrase=phrase, indexes=indexes)
        return scene.to_supervision(match)["class_name"].tolist()

    assert get_class_names("the red cup next to the spoon", [0]) == ["cup"]
    assert get_class_names("all the spoons", [1]) == ["spoon"]
    assert get_class_names("the one on the left", [0]) == ["coffee cup"]
    parse = Parse(Entity("spoon", conjuncts=(Entity("cup"),)))
    monkeypatch.setattr(type(scene.grounder), "parse_phrase", lambda *_: parse)
    assert get_class_names("the spoon and the cup", [0, 1]) == ["cup", "spoon"]


def test_array_with_detections_requires_channel_order(tiny_model):
    rgb = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
    bgr, detections = rgb[:, :, ::-1], sv.Detections(np.array([[5.0, 5, 30, 30]]))

    with pytest.raises(InputError, match="needs channel_order"):
        tiny_model.encode(bgr, detections)
    for scene in (
        tiny_model.encode(bgr, detections, channel_order="bgr"),
        tiny_model.encode(rgb, detections, channel_order="rgb"),
        tiny_model.encode(rgb),
        *tiny_model.encode_all([bgr], channel_order="bgr"),
    ):
        assert (np.asarray(scene.image) == rgb).all()


def test_notebook_results_render_and_equal_plain_results(tiny_model, monkeypatch):
    monkeypatch.delitem(sys.modules, "IPython", raising=False)
    baseline = tiny_model.encode(IMAGE, BOXES).describe([1])
    with monkeypatch.context() as notebook:
        notebook.setitem(sys.modules, "IPython", ModuleType("IPython"))
        scene = tiny_model.encode(IMAGE, BOXES)

    descriptions = scene.describe([1])

    assert descriptions == baseline and vars(descriptions[0]) == asdict(descriptions[0]) == asdict(
        baseline[0]
    )
    assert (
        pickle.loads(pickle.dumps(descriptions)) == baseline
        and len(pickle.dumps(descriptions)) < 1000
    )
    assert (
        baseline[0]._repr_png_() is None
        and descriptions._repr_png_() == descriptions[0]._repr_png_()
    )
    rendered = Image.open(io.BytesIO(descriptions._repr_png_()))
    left, _, _, bottom = ImageChops.difference(rendered, IMAGE.resize((800, 200))).getbbox()
    assert left > 400 and bottom == pytest.approx(150, abs=3)  # the second box, at half its size
    assert scene.find("star")._repr_png_().startswith(b"\x89PNG")
