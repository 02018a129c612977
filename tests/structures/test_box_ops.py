import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision import ops

from refexp.structures.box_ops import box_iou, nms


@given(st.integers(0, 999), st.integers(0, 60), st.floats(0, 1, width=32))
def test_box_iou_and_nms_match_torchvision(seed, count, iou):
    torch.manual_seed(seed)
    # On a coarse grid, some boxes are empty, some are equal, and some scores tie.
    boxes = torch.randint(9, (count, 2, 2)).sort(1).values.flatten(1).float()
    scores = torch.randint(20, (count,)).float()
    assert_close(box_iou(boxes, boxes[:7]), ops.box_iou(boxes, boxes[:7]), equal_nan=True)
    assert nms(boxes, scores, iou).tolist() == ops.nms(boxes, scores, iou).tolist()
