"""The OWLv2 adapter, compared with transformers' processor and forward pass."""

import pytest
import torch
from PIL import Image
from skimage import data
from torch.testing import assert_close
from torchvision.ops import box_convert
from transformers import CLIPTokenizer, Owlv2ForObjectDetection, Owlv2ImageProcessor

import refexp
from refexp.data.dataset import open_dataset
from refexp.modeling.detectors.owlv2 import OwlV2

TEXTS = ["cup", "a red bicycle", "a text with more letters than there are positions"]


@pytest.mark.parametrize("size", [(128, 128), (96, 64), (40, 96)])
@torch.no_grad()
def test_scores_and_boxes_match_transformers(tiny_owlv2, monkeypatch, size):
    monkeypatch.setenv("REFEXP_PRECISION", "float32")
    image, side = Image.fromarray(data.astronaut()).resize(size), max(size)
    tokenizer = CLIPTokenizer.from_pretrained(tiny_owlv2, pad_token="!")
    texts = tokenizer(TEXTS, padding="max_length", truncation=True, max_length=16)
    output = Owlv2ForObjectDetection.from_pretrained(tiny_owlv2)(
        **Owlv2ImageProcessor(size={"height": side, "width": side})(image, return_tensors="pt"),
        **{name: torch.tensor(texts[name]) for name in ("input_ids", "attention_mask")},
        interpolate_pos_encoding=True,
    )
    starts = range(0, side, 16)
    in_image = torch.tensor([x < size[0] and y < size[1] for y in starts for x in starts])
    pixel_boxes = side * box_convert(output.pred_boxes[0, in_image], "cxcywh", "xyxy")

    detector = OwlV2(tiny_owlv2, torch.device("cpu"), side)
    boxes, scores = detector.detect_objects(detector.encode_image(image), TEXTS)

    assert output.logits[0].std(0).min() > 0.1 and output.logits[0].std(1).mean() > 0.02
    assert_close(scores.logit(), output.logits[0, in_image], atol=1e-3, rtol=0)
    assert_close(boxes, (pixel_boxes / torch.tensor(size * 2)).clamp(0, 1), atol=1e-4, rtol=0)


def test_model_trains_and_answers_with_owlv2(
    tiny_owlv2, open_params, open_run, train_bundle, tmp_path
):
    (tmp_path / "scenes.yaml").write_text("{train: 3, val: 2, test: 1, phrases_per_image: 4}")
    params = open_params | {"prepare": {"data": str(tmp_path / "scenes.yaml")}, "parser": {}}
    params["start"] = {"model": str(open_run / "bundle")}
    params["features"] = params["features"] | {"open_detector": {"name": str(tiny_owlv2)}}
    for stage in ("classes", "proposals", "composer", "reward", "joint", "mil"):
        params[stage] = params[stage] | {"steps": 1}

    model = refexp.load(train_bundle(params, tmp_path / "run") / "bundle")

    assert isinstance(model.extractor.open_detector.detector, OwlV2)
    image = open_dataset(tmp_path / "run/dataset").split("test")[0].image
    assert model.encode(image).find("the red zork").ranking
