import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask
from torchvision.ops import box_iou

from refexp.structures import geometry
from tests.modeling import toys


@pytest.mark.parametrize("iou", [box_iou, lambda a, b: geometry.elementwise_iou(a[:, None], b)])
def test_iou_matches_pycocotools(iou):
    torch.manual_seed(0)
    boxes = toys.sample_boxes(30).double()
    xywh = torch.cat([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], dim=1).numpy()
    expected = coco_mask.iou(xywh[:12], xywh[12:], [0] * 18)

    assert (expected == 0).any() and (expected > 0.3).any()
    np.testing.assert_allclose(iou(boxes[:12], boxes[12:]), expected, atol=1e-12)


@given(st.integers(0, 10_000), st.integers(1, 14))
def test_comparison_features_match_the_papers_definition(seed, count):
    torch.manual_seed(seed)
    boxes, appearance, categories = (
        toys.sample_boxes(count),
        torch.randn(count, 3),
        torch.randint(2, (count,)),
    )

    difference, placement = geometry.compute_comparison_features(
        appearance[None], boxes[None], (categories[:, None] == categories)[None]
    )

    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    for i, (x0, y0, x1, y1) in enumerate(boxes.tolist()):
        w, h, (cx, cy) = x1 - x0, y1 - y0, centers[i].tolist()
        same_category = [j for j in range(count) if j != i and categories[j] == categories[i]]
        neighbors = sorted(same_category, key=(centers - centers[i]).norm(dim=1).__getitem__)[:5]
        expected = []
        for a, b, c, d in boxes[neighbors].tolist():
            expected += [(a - cx) / w, (b - cy) / h, (c - cx) / w, (d - cy) / h]
            expected.append((c - a) * (d - b) / (w * h))
        mean = sum((appearance[j] - appearance[i] for j in neighbors), torch.zeros(3)) / max(
            len(neighbors), 1
        )
        assert placement[0, i].tolist() == pytest.approx((expected + [0] * 25)[:25], abs=1e-3)
        assert difference[0, i].tolist() == pytest.approx(mean.tolist(), abs=1e-5)
