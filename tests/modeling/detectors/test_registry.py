"""The contract of `Detector`, for every registered implementation."""

import json

import pytest
import torch
from PIL import Image
from skimage import data
from torch.testing import assert_close

from refexp.config import Config
from refexp.config.detectors import TilingConfig
from refexp.config.vision import Pretrained
from refexp.errors import InputError
from refexp.modeling.detectors.registry import DETECTORS, OPEN_DETECTORS
from refexp.modeling.detectors.tiled import TiledDetector
from refexp.modeling.extraction.extractor import Extractor, FeatureSpec
from refexp.modeling.pretrained import locate_model

CPU = torch.device("cpu")
IMAGE = Image.fromarray(data.coffee())
QUERIES = ["cup", "spoon", "zork"]
SPEC = FeatureSpec(
    backbone=Pretrained(name="unused"),
    detector=None,
    fingerprint="",
    open_detector_size=96,
    detr={"pixel_count": 160 * 224},
)


@pytest.fixture(scope="module", params=[*DETECTORS, *(f"tiled {name}" for name in OPEN_DETECTORS)])
def detector(request, tiny_owl, tiny_owlv2):
    model_type = request.param.removeprefix("tiled ")
    directories = {"owlvit": tiny_owl, "owlv2": tiny_owlv2}
    directory = directories.get(model_type) or locate_model(Config().features.detector)
    detector = DETECTORS[model_type](directory, CPU, SPEC)
    if model_type == request.param:
        return detector
    return TiledDetector(detector, TilingConfig(min_aspect_ratio=1.2))


@pytest.fixture(scope="module")
def state(detector):
    return detector.encode_image(IMAGE)


def test_detections_are_normalized_boxes_with_one_probability_per_query(detector, state):
    boxes, scores = detector.detect_objects(state, QUERIES)
    assert len(boxes) and boxes.shape == (len(scores), 4) and scores.shape[1] == len(QUERIES)
    assert (boxes[:, :2] <= boxes[:, 2:]).all()
    assert all(0 <= values.min() <= values.max() <= 1 for values in (boxes, scores))
    assert not torch.equal(scores[:, 0], scores[:, 2])


def test_scores_do_not_depend_on_other_queries_or_images(detector, state):
    expected = detector.detect_objects(state, QUERIES)
    detector.detect_objects(detector.encode_image(IMAGE.rotate(90)), ["dog"])
    actual = detector.detect_objects(state, QUERIES[:1])
    assert_close(actual.boxes, expected.boxes, atol=0, rtol=0)
    assert_close(actual.scores, expected.scores[:, :1])


def test_no_queries_give_no_scores(detector, state):
    boxes, scores = detector.detect_objects(state, [])
    assert scores.shape == (len(boxes), 0)


@pytest.mark.parametrize("size", [(1, 1), (3, 900)])
def test_degenerate_image_gives_finite_detections(detector, size):
    boxes, scores = detector.detect_objects(detector.encode_image(IMAGE.resize(size)), QUERIES)
    assert boxes.isfinite().all() and scores.isfinite().all()


def test_unsupported_open_detector_is_rejected(tiny_backbone, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "grounding-dino"}))
    (tmp_path / "model.safetensors").touch()
    backbone, detector = (Pretrained(name=str(path)) for path in (tiny_backbone, tmp_path))
    with pytest.raises(InputError, match="type grounding-dino, and must be one of owlvit, owlv2"):
        Extractor(backbone, None, CPU, detector, 96)([IMAGE], [[]], [False])
