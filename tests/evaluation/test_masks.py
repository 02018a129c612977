from dataclasses import replace

import numpy as np
import pytest
from pycocotools import mask as coco

from refexp import InputError
from refexp.evaluation.comprehension import compute_comprehension_scores
from refexp.evaluation.masks import set_mask_ious
from refexp.evaluation.predictions import predict_queries
from refexp.evaluation.queries import build_dataset_queries
from refexp.evaluation.statistics import Bootstrap
from refexp.records import Phrase
from tests.evaluation.scripted import CAT, DOG, MAN, REGIONS, ScriptedScene, make_record

SCRIPT = {
    "man": (0, "found", 1),
    "both": ([0, 1], "found", 1),
    "missed": (1, "absent", 0),
    "cat": (2, "found", 1),
}
PHRASES = [
    Phrase(text, targets) for text, targets in zip(SCRIPT, [(0,), (0, 1), (1,), (2,)], strict=True)
]


class FilledBoxes(ScriptedScene):
    def mask(self, index):
        left, top, right, bottom = self.boxes[index]
        return np.pad(
            np.ones((bottom - top, right - left), bool), ((top, 100 - bottom), (left, 100 - right))
        )


def predict_with_masks(dog_mask):
    top_half = ((0, 0, 40, 0, 40, 20, 0, 20),)
    regions = replace(REGIONS[0], mask=top_half), replace(REGIONS[1], mask=dog_mask), REGIONS[2]
    scene, labeled = FilledBoxes([MAN, DOG, CAT], SCRIPT), make_record(regions, PHRASES)
    predictions = predict_queries(scene, labeled, "given", build_dataset_queries(labeled))
    set_mask_ious(scene, labeled, predictions)
    return predictions


def test_mask_iou_covers_predictions_whose_targets_have_masks():
    dog = coco.encode(np.asfortranarray(FilledBoxes([DOG], {}).mask(0)))["counts"].decode()

    predictions = predict_with_masks(dog)

    assert [prediction.mask_iou for prediction in predictions] == [0.5, 0.75, 0, None]
    score = compute_comprehension_scores(predictions, [], Bootstrap(10, 0))["mask_iou"]
    assert (score["value"], score["count"]) == (0.4167, 3)


def test_rle_of_larger_image_is_rejected():
    with pytest.raises(InputError, match="do not fit"):
        predict_with_masks(coco.encode(np.ones((200, 200), np.uint8, order="F"))["counts"].decode())
