"""Referring segmentation: the IoU of predicted and ground-truth masks."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from refexp.errors import InputError
from refexp.evaluation.predictions import Prediction
from refexp.inference.scene import Scene
from refexp.records import Record, Region


def set_mask_ious(scene: Scene, record: Record, predictions: Sequence[Prediction]) -> None:
    """Set `mask_iou` for each dataset phrase whose targets all have annotated masks."""
    iou_cache: dict[tuple[tuple[int, ...], ...], float] = {}  # an object has several phrases
    for prediction in predictions:
        targets = [record.regions[index] for index in prediction.query.targets]
        if prediction.query.probe or not (
            targets and all(r.mask and not r.model_mask for r in targets)
        ):
            continue
        if (key := (prediction.query.targets, tuple(prediction.indexes))) not in iou_cache:
            gt_mask = _merge_masks((_decode_mask(region, record) for region in targets), record)
            predicted_mask = _merge_masks(map(scene.mask, prediction.indexes), record)
            iou_cache[key] = int((gt_mask & predicted_mask).sum()) / max(
                1, int((gt_mask | predicted_mask).sum())
            )
        prediction.mask_iou = iou_cache[key]


def _merge_masks(masks: Iterable[NDArray[np.bool_]], record: Record) -> NDArray[np.bool_]:
    union = np.zeros((record.height, record.width), bool)
    for mask in masks:
        union |= mask
    return union


def _decode_mask(region: Region, record: Record) -> NDArray[np.bool_]:
    size = [record.height, record.width]
    if isinstance(region.mask, str):
        rle = {"size": size, "counts": region.mask}
    else:
        coordinate_limit = 2 * max(size)  # pycocotools rasterizes edges outside the image too
        polygons = [
            np.clip(points, -coordinate_limit, coordinate_limit).tolist()
            for points in region.mask or ()
        ]
        rle = coco.merge(coco.frPyObjects(polygons, *size))
    try:
        return coco.decode(rle).astype(bool)
    except ValueError:
        raise InputError(f"{region.origin}: the mask's run lengths do not fit its image") from None
