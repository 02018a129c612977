"""Reads printed text with RapidOCR, whose networks ship in its wheel."""

from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from refexp.modeling.features.crop_encoder import Window
from refexp.records import Box

_MIN_SIDE = 32  # pixels; the text detector's stride


class TextLine(NamedTuple):
    text: str
    box: Box  # pixels of the whole image
    score: float


@cache
def is_ocr_available() -> bool:
    """RapidOCR is not installed on a Python version for which it has no build."""
    return all(map(find_spec, ("rapidocr", "onnxruntime")))


def read_text_lines(image: Image.Image, window: Window, side: int) -> list[TextLine]:
    """Read `window` of `image`, resized so that its longer side has `side` pixels."""
    crop = image.crop(window)
    size = [max(_MIN_SIDE, round(length * side / max(crop.size))) for length in crop.size]
    pixels = np.asarray(crop.resize((size[0], size[1]), Image.Resampling.BICUBIC))
    output = _load_engine()(np.ascontiguousarray(pixels[..., ::-1]))  # an array is read as BGR
    if not getattr(output, "txts", None):
        return []
    corners = output.boxes * np.divide(crop.size, size) + window[:2]  # (lines, 4, 2)
    boxes = np.concatenate([corners.min(1), corners.max(1)], axis=1).tolist()
    return [
        TextLine(text, tuple(box), float(score))
        for text, box, score in zip(output.txts, boxes, output.scores, strict=True)
    ]


@cache
def _load_engine() -> Any:
    from rapidocr import RapidOCR

    return RapidOCR(
        params={
            "Global.log_level": "critical",
            "Det.limit_side_len": _MIN_SIDE,  # or it would enlarge the shorter side to 736
            "EngineConfig.onnxruntime.intra_op_num_threads": torch.get_num_threads(),
        }
    )
