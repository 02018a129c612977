import json
import math

import numpy as np
import pytest
import torch

from refexp.boxes import check_boxes, read_boxes
from refexp.errors import InputError, LimitError

SIZE = (100, 50)
VALID_BOXES = [[-3, -2, 104, 53], [5, 5, 6, 6], [5, 5, 6, 6]]


@pytest.mark.parametrize(
    "boxes",
    [
        VALID_BOXES,
        np.array(VALID_BOXES),
        torch.tensor(VALID_BOXES),
        list(torch.tensor(VALID_BOXES).float()),
    ],
)
def test_check_boxes_returns_floats(boxes):
    checked = check_boxes(boxes, SIZE)
    assert checked == [tuple(box) for box in VALID_BOXES]
    assert {type(value) for box in checked for value in box} == {float}


@pytest.mark.parametrize("boxes", [[], np.empty((0, 4)), torch.empty(0)])
def test_no_boxes_are_allowed(boxes):
    assert check_boxes(boxes, SIZE) == []


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ([0, 0, math.nan, 5], "NaN"),
        ([0, 0, math.inf, 5], "infinite"),
        ([9, 0, 5, 5], "reversed"),
        ([0, 9, 5, 5], "reversed"),
        ([5, 5, 5, 9], "no width"),
        ([0, 50, 10, 60], "wholly outside the 100 x 50 image"),
        ([-9, 0, 0, 5], "wholly outside"),
        ([0, 0, 5], "four numbers"),
        (["0", 0, 5, 5], "four numbers"),
        ([0, 0, True, 5], "four numbers"),
        (7, "four numbers"),
        ([0, 0, 10**400, 5], "too large"),
    ],
)
def test_error_names_the_invalid_box(box, cause):
    with pytest.raises(InputError, match=f"box 1 .*{cause}"):
        check_boxes([VALID_BOXES[0], box], SIZE)


def test_normalized_boxes_are_rejected_but_one_tiny_box_is_accepted():
    tiny_box = [0.1, 0.25, 0.6, 1.01]
    with pytest.raises(InputError, match=r"normalised.*width, 100, .* height, 50"):
        check_boxes([tiny_box, [0.5, 0.5, 0.2, 0.3]], SIZE)
    assert len(check_boxes([tiny_box, VALID_BOXES[1]], SIZE)) == 2
    assert check_boxes([[0, 0, 1, 1]], (1, 1)) == [(0, 0, 1, 1)]


def test_box_count_limit():
    assert len(check_boxes([VALID_BOXES[1]] * 1000, SIZE)) == 1000
    with pytest.raises(LimitError, match="1,000"):
        check_boxes(np.ones((1001, 4)), SIZE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_boxes_detects_encoding(encoding, tmp_path):
    (tmp_path / "boxes.json").write_text("[[1, 2, 3.5, 4]]\r\n", encoding)
    assert read_boxes(tmp_path / "boxes.json") == ([(1, 2, 3.5, 4)], None, None)


def test_each_label_is_optional(tmp_path):
    rows = [{"box": VALID_BOXES[0], "label": "mug"}, {"box": VALID_BOXES[1]}, VALID_BOXES[2]]
    (tmp_path / "boxes.json").write_text(json.dumps(rows))
    assert read_boxes(tmp_path / "boxes.json") == (
        [*map(tuple, VALID_BOXES)],
        ["mug", None, None],
        None,
    )


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "[[1, 2",
        '{"boxes": []}',
        "[1, 2, 3, 4]",
        '[{"box": [1, 2, 3, 4], "lable": "mug"}]',
    ],
)
def test_error_names_the_invalid_file(text, tmp_path):
    if text is not None:
        (tmp_path / "boxes.json").write_text(text)
    with pytest.raises(InputError, match=r"boxes\.json"):
        read_boxes(tmp_path / "boxes.json")
