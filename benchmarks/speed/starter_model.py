"""The starter model's side of each comparison, and the papers' feature extraction."""

import os
from collections.abc import Callable
from pathlib import Path
from random import Random

import refexp
from refexp.config.vision import Pretrained
from refexp.devices import select_device
from refexp.images import open_image, read_image_size
from refexp.modeling.extraction.extractor import Extractor
from refexp.records import Box, Record


def pad_boxes(image: Path, count: int, gt_boxes: list[Box]) -> list[Box]:
    """Return `gt_boxes`, padded to `count` with random boxes."""
    rng, size = Random(0), read_image_size(image)
    spans = ([sorted(rng.sample(range(side), 2)) for side in size] for _ in range(count))
    return [*gt_boxes, *((x[0], y[0], x[1], y[1]) for x, y in spans)][:count]


class Starter:
    def __init__(self, candidates: str | None = None) -> None:
        self.model = refexp.load(candidates=candidates)

    def find(self, image: Path, phrase: str, boxes: list[Box] | None = None) -> Callable:
        return lambda: self.model.encode(image, boxes).find(phrase).status

    def find_again(self, image: Path, phrase: str) -> Callable:
        scene = self.model.encode(image)
        scene.find("the nearest one")
        return lambda: scene.find(phrase).status

    def label(self, image: Path, boxes: list[Box]) -> Callable:
        """What `refexp label` does for each image."""
        ten = pad_boxes(image, 10, boxes)
        return lambda: len(self.model.encode(image, ten).describe())

    def mask(self, image: Path, boxes: list[Box], previous_count: int) -> Callable:
        scene = self.model.encode(image, pad_boxes(image, 2, boxes))
        for index in range(previous_count):
            scene.mask(index)
        return lambda: int(scene.mask(previous_count).sum())

    def describe(self, image: Path, boxes: list[Box]) -> Callable:
        scene = self.model.encode(image, pad_boxes(image, 10, boxes))
        scene.find("the nearest one")  # a scene pools its boxes when it is first asked
        return lambda: len(scene.describe())

    def crowd(self, image: Path, phrases: list[str], boxes: list[Box]) -> Callable:
        many = pad_boxes(image, 1000, boxes)
        return lambda: len(self.model.encode(image, many).find_all(phrases))

    def best_boxes(self, image: Path, phrases: list[str]) -> Callable:
        return lambda: [
            m.ranking[0].box if m.ranking else [0, 0, 1, 1]
            for m in self.model.encode(image).find_all(phrases)
        ]


class Extraction:
    """What the `features` stage does for images whose boxes are given."""

    def __init__(self, backbone: str, precision: str | None = None) -> None:
        if precision:
            os.environ["REFEXP_PRECISION"] = precision
        self.extractor = Extractor(Pretrained(name=backbone), None, select_device())

    def extract(self, records: list[Record]) -> Callable:
        boxes = [[region.box for region in record.regions] for record in records]
        detect = [False] * len(records)
        return lambda: len(self.extractor([open_image(r.image) for r in records], boxes, detect))
