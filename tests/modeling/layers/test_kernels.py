"""The default precision, compared with float32."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from torch import nn
from torch.testing import assert_close
from torchvision.ops import box_iou

import refexp
from refexp.config import Config
from refexp.config.data import PrepareConfig
from refexp.config.detectors import DetrConfig
from refexp.data.reading import read_data
from refexp.images import open_image
from refexp.modeling.detectors.detr import Detr
from refexp.modeling.layers import kernels
from refexp.modeling.layers.kernels import Int8Conv, Int8Linear, PackedLinear
from refexp.modeling.pretrained import load_frozen, locate_model

CPU = torch.device("cpu")
x86 = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="x86 only")


@x86
@given(st.integers(0, 999), st.integers(1, 9), st.integers(8, 70), st.integers(8, 70))
@torch.no_grad()
def test_int8_layers_match_float_at_any_token_scale(seed, tokens, inputs, outputs):
    torch.manual_seed(seed)
    linear, conv = nn.Linear(inputs, outputs), nn.Conv2d(inputs, outputs, 3, 2, 1)
    rows = (torch.randn(1, tokens, inputs) + 1) * 10 ** (6 * torch.rand(tokens, 1) - 3)
    image = torch.randn(1, inputs, tokens, 5).relu()
    for fast, reference, values in (
        (Int8Linear(linear), linear, rows),
        (Int8Conv(conv), conv, image),
    ):
        error = (fast(values) - reference(values)).flatten(2).norm(dim=-1)
        size = reference(values).flatten(2).norm(dim=-1)
        assert error.mean() < 0.05 * size.mean() and (error / size).median() < 0.05
        assert_close(fast(0 * values), reference(0 * values))


@x86
@given(st.integers(1, 300), st.integers(1, 70), st.integers(1, 70))
@torch.no_grad()
def test_packed_linear_matches_linear(tokens, inputs, outputs):
    torch.manual_seed(tokens)
    linear, rows = nn.Linear(inputs, outputs), torch.randn(tokens, 2, inputs).transpose(0, 1)
    assert_close(PackedLinear(linear)(rows), linear(rows))


@x86
@torch.no_grad()
def test_int8_linear_does_not_overflow():
    linear, rows = nn.Linear(64, 8), torch.ones(2, 64)
    linear.weight.fill_(1)
    rows[:, 0] = 0
    assert_close(Int8Linear(linear)(rows), linear(rows))


@pytest.mark.parametrize("namespace", ["mkldnn", "onednn"])
def test_model_loads_without_onednn_operators(tiny_run, tiny_model, monkeypatch, namespace):
    fast = tiny_model.encode(data.chelsea(), []).features.tokens
    monkeypatch.setattr(torch.ops, namespace, object())
    monkeypatch.setattr(kernels, "_has_onednn_operators", kernels._has_onednn_operators.__wrapped__)
    monkeypatch.setattr("refexp.modeling.pretrained._live_networks", {})  # force a new backbone
    monkeypatch.setenv("REFEXP_PRECISION", "int8")
    reference = refexp.load(tiny_run / "bundle").encode(data.chelsea(), []).features.tokens
    assert torch.cosine_similarity(reference.float(), fast.float()).min() > 0.99


@x86
def test_installed_torch_has_onednn_operators():
    network = nn.Sequential(nn.Linear(8, 8))
    kernels.replace_layers(network, nn.Linear, PackedLinear)
    assert isinstance(network[0], PackedLinear)


@torch.no_grad()
def test_batch_norm_folding_preserves_detr_output(monkeypatch):
    monkeypatch.setenv("REFEXP_PRECISION", "float32")
    directory = locate_model(Config().features.detector)
    pixels = torch.from_numpy(data.chelsea()[::2, ::2]).permute(2, 0, 1)[None] / 64 - 2
    folded = Detr(directory, CPU, DetrConfig()).network
    original = load_frozen("DetrForObjectDetection", directory, CPU, torch.float32)
    assert not any("running_var" in name for name in folded.state_dict())
    assert_close(folded(pixels).pred_boxes, original(pixels).pred_boxes, atol=1e-3, rtol=0)


def test_invalid_precision_is_rejected(monkeypatch):
    monkeypatch.setenv("REFEXP_PRECISION", "fp32")
    with pytest.raises(refexp.InputError, match="REFEXP_PRECISION is 'fp32'"):
        refexp.load(device="cpu")


def test_starter_matches_float32_and_is_batch_independent(real_data, monkeypatch):
    records = read_data(PrepareConfig(data=real_data / "refcoco-mini/refcoco")).split("val")[:16]
    images = [open_image(record.image) for record in records]

    def predict_boxes(model):
        best = []
        for record, features in zip(
            records, model.extract_features(images, [None] * 16), strict=True
        ):
            for boxes in ([region.box for region in record.regions], None):
                matches = model.build_scene(features, boxes).find_all(
                    [p.text for p in record.phrases]
                )
                best += [match.ranking[0].box for match in matches]
        return torch.tensor(best)

    monkeypatch.setenv("REFEXP_PRECISION", "float32")
    reference = predict_boxes(refexp.load(device="cpu"))
    for precision in ("", "int8"):
        monkeypatch.setenv("REFEXP_PRECISION", precision)
        model = refexp.load(device="cpu")
        together = model.extract_features(images[:3], [None] * 3)
        alone = model.extract_features(images[2:3], [None])
        assert (box_iou(predict_boxes(model), reference).diagonal() > 0.7).float().mean() >= 0.93
        assert_close(together[2].tensors(), alone[0].tensors(), atol=0, rtol=0)
