"""A fake model for the page's tests. Every answer names the image that it was computed on."""

import io

import numpy as np
from PIL import Image

from refexp.errors import DownloadError
from refexp.results import Candidate, Description, Detection, Match, Question

SIZE = (300, 200)
EXAMPLES = {"Coffee": "coffee.jpg", "Astronaut": "astronaut.jpg", "Rocket": "rocket.jpg"}
CUP_COUNT = 6  # more than a question's four options
LONG_TEXT = "the second tall tower from the right of the very large rocket"


def make_png(height):
    """An image's height is its identity: see `ScriptedScene.tag`."""
    file = io.BytesIO()
    Image.new("RGB", (SIZE[0], height), "teal").save(file, "PNG")
    return file.getvalue()


class ScriptedScene:
    """A row of cups across the middle of the image."""

    def __init__(self, image, boxes, mode):
        self.image, self.size, self.mode = image, image.size, mode
        self.tag = f"h{image.height}"
        width, height = image.size
        step = width / CUP_COUNT
        cups = [
            [i * step + 2, height / 3, (i + 1) * step - 2, height * 2 / 3] for i in range(CUP_COUNT)
        ]
        self.boxes = boxes or cups
        self.objects = list(range(len(self.boxes)))

    def classify_objects(self):
        return [Detection(i, box, f"cup {self.tag}", 0.9) for i, box in enumerate(self.boxes)]

    def find_all(self, phrases, among=None):
        return [self.find(phrase, among) for phrase in phrases]

    def find(self, phrase, among=None):
        status, reason, indexes = {
            "the cup": ("ambiguous", "multiple_candidates", [0]),
            "the moon": ("ambiguous", "low_confidence", [0]),
            "the Zorp's cup": ("ambiguous", "unparsed_words", [0]),
            "both cups": ("found", None, [0, 2]),
            "a zebra": ("absent", None, []),
        }.get(phrase, ("found", None, [1]))
        if among:
            status, reason, indexes = "found", None, among
        boxes = [self.boxes[index] for index in indexes]
        return Match(
            phrase=phrase,
            status=status,
            box=boxes[0] if boxes else None,
            index=indexes[0] if indexes else None,
            confidence=0.5 if self.mode == "fast" else 0.9,
            context=self.boxes[5] if phrase == "both cups" else None,
            ranking=[],
            boxes=boxes,
            indexes=indexes,
            presence_score=0.9,
            ambiguity_reason=reason,
            unparsed_words=["zorps"] if reason == "unparsed_words" else [],
            scores=[0.9] * len(boxes),
        )

    def clarify(self, match):
        if match.ambiguity_reason != "multiple_candidates":
            return None
        candidates = [Candidate(index, box, 0.1) for index, box in enumerate(self.boxes)]
        return Question(f"Which in {self.tag}?", self.describe(range(4)), candidates)

    def describe(self, targets, style="short"):
        """Cup 4 has a long phrase, and the full style needs review."""
        return [
            Description(
                index,
                self.boxes[index],
                f"{LONG_TEXT if index == 4 else 'cup'} {index} {self.tag}",
                style != "full",
                0.95,
            )
            for index in targets
        ]

    def get_object_at(self, x, y):
        return next(
            (i for i, b in enumerate(self.boxes) if b[0] <= x <= b[2] and b[1] <= y <= b[3]), None
        )

    def mask(self, index):
        left, top, right, bottom = map(round, self.boxes[index])
        mask = np.zeros(self.size[::-1], bool)
        mask[top:bottom, left:right] = True
        return mask


class ScriptedModel:
    id = "scripted"
    download_failure_count = 0  # of the coming calls to `encode`

    def __init__(self, mode):
        self.mode = mode

    def encode(self, image, boxes=None):
        if ScriptedModel.download_failure_count:
            ScriptedModel.download_failure_count -= 1
            raise DownloadError("cannot get the backbone from the model hub")
        return ScriptedScene(image, boxes, self.mode)
