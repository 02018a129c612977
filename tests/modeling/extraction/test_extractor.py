import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

from refexp.config import Config
from refexp.config.vision import Pretrained
from refexp.data.dataset import open_dataset
from refexp.errors import InputError
from refexp.images import open_image
from refexp.modeling.backbones import vgg
from refexp.modeling.backbones.roi_weights import compute_coverage, compute_gaussian_weights
from refexp.modeling.extraction.extractor import Extractor, to_box_tensor
from refexp.modeling.extraction.store import FeatureStore
from refexp.modeling.pretrained import locate_model
from refexp.stages import features as stage
from refexp.training.examples import Examples

edges = st.lists(st.integers(0, 40), min_size=2, max_size=2, unique=True).map(sorted)


@given(edges, edges)
def test_pooling_weights_match_pixel_sum(xs, ys):
    (x0, x1), (y0, y1) = np.array(xs) / 40, np.array(ys) / 40
    y, x = (np.mgrid[:800, :800] + 0.5) / 800
    inside = (x > x0) & (x < x1) & (y > y0) & (y < y1)
    gaussian = np.exp(-8 * (((x - x0) / (x1 - x0) - 0.5) ** 2 + ((y - y0) / (y1 - y0) - 0.5) ** 2))
    box = torch.tensor([[x0, y0, x1, y1]]).float()

    for actual, density in (
        (compute_coverage(box, 4)[0], inside),
        (compute_gaussian_weights(box, 4)[0, 0], inside * gaussian),
    ):
        expected = density.reshape(4, 200, 4, 200).sum((1, 3)).flatten() / density.sum()
        np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_whole_image_pooling_matches_siglip_embedding(tiny_backbone, monkeypatch):
    from transformers import SiglipVisionModel

    monkeypatch.setenv("REFEXP_PRECISION", "float32")
    pixels = np.random.default_rng(0).integers(0, 256, (128, 128, 3), dtype=np.uint8)
    reference = SiglipVisionModel.from_pretrained(tiny_backbone)
    expected = reference(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 127.5 - 1).pooler_output
    extractor = Extractor(Pretrained(name=str(tiny_backbone)), None, torch.device("cpu"))

    (features,) = extractor([Image.fromarray(pixels)], [[]], [False])
    views = extractor.backbone.pool(features, to_box_tensor([(0, 0, 128, 128)]))

    assert_close(views[:, -1], expected, atol=5e-3, rtol=0)


def test_stored_features_match_inference_features(tiny_run, tiny_model):
    examples = Examples(tiny_run / "dataset", tiny_run / "vocabulary", tiny_run / "candidates")
    record = examples.val[3]
    boxes = [region.box for region in record.regions]

    (fresh,) = tiny_model.extract_features([open_image(record.image)], [boxes])

    assert_close(
        fresh.tensors(), FeatureStore(tiny_run / "features")[record.id].tensors(), atol=2e-3, rtol=0
    )
    for source, scene in (
        ("given", tiny_model.build_scene(fresh, boxes)),
        ("proposals", tiny_model.build_scene(fresh, None)),
    ):
        regions = scene.grounder.ensemble_grounder.encode(
            scene.grounder.ensemble_grounder.active_indexes
        )
        assert_close(
            regions.tensors(), examples.get(record, source).regions.tensors(), atol=5e-3, rtol=0
        )


def test_extraction_resumes_after_crash(tiny_run, tiny_params, tmp_path, monkeypatch):
    config, opened = Config.model_validate(tiny_params).features, []
    paths = {
        "dataset": tiny_run / "dataset",
        "output_directory": tmp_path / "out",
        "work_directory": tmp_path / "work",
    }

    def open_then_crash(path):
        opened.append(path)
        if len(opened) == 40:
            raise KeyboardInterrupt
        return open_image(path)

    monkeypatch.setattr(stage, "open_image", open_then_crash)
    with pytest.raises(KeyboardInterrupt):
        stage.extract_features(config, **paths)
    stage.extract_features(config, **paths)

    records = open_dataset(paths["dataset"]).records
    assert len(opened) == 40 + len(records) - 32
    resumed = FeatureStore(paths["output_directory"])
    uninterrupted = FeatureStore(tiny_run / "features")
    for record in records:
        assert_close(resumed[record.id].tokens, uninterrupted[record.id].tokens)


def test_models_directory_replaces_hub(tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("REFEXP_MODELS", str(tmp_path))
    model = Pretrained(name="someone/some-model")
    with pytest.raises(InputError, match=r"some-model/config\.json is missing"):
        locate_model(model)
    shutil.copytree(tiny_backbone, tmp_path / "some-model")
    assert locate_model(model) == tmp_path / "some-model"

    (tmp_path / "some-model/config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(InputError, match="is a bert"):
        Extractor(model, None, torch.device("cpu"))


def test_crop_box_keeps_aspect_ratio_and_pads_with_mean_color():
    image = Image.new("RGB", (100, 100))
    image.paste("red", (10, 20, 50, 40))
    pixels = np.asarray(vgg.crop_box(image, (10, 20, 50, 40)))
    assert pixels.shape == (224, 224, 3)
    assert (pixels[56:168] == (255, 0, 0)).all()
    assert (pixels[:56] == (124, 116, 104)).all() and (pixels[168:] == (124, 116, 104)).all()
