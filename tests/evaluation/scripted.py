"""A labelled record, and a fake scene with scripted predictions."""

from dataclasses import dataclass, field

import torch

from refexp.records import Record, Region
from refexp.results import Candidate, Match
from refexp.text import check_phrases

MAN, DOG, CAT = (0, 0, 40, 40), (50, 0, 90, 40), (0, 50, 10, 60)
REGIONS = (Region(MAN, "Person"), Region(DOG, "dog"), Region(CAT, "cat"))


def make_record(regions=REGIONS, phrases=(), image=None):
    return Record("image", image, 100, 100, "test", tuple(regions), tuple(phrases))


@dataclass
class ScriptedScene:
    boxes: list
    script: dict  # phrase: (the best index or a list of those meant, status, confidence)
    objects: tuple = (0,)
    modules: dict | None = None
    context: tuple | None = None
    calls: list = field(default_factory=list)

    def find_all(self, phrases):
        self.calls.append(check_phrases(phrases))
        return [self._make_match(phrase, *self.script[phrase]) for phrase in phrases]

    def compute_module_scores(self, phrases):
        return {name: torch.tensor(rows) for name, rows in self.modules.items()}

    def _make_match(self, phrase, best, status, confidence):
        ranked = [best] if isinstance(best, int) else best or []
        ranking = [Candidate(index, self.boxes[index], 1.0) for index in ranked]
        if status == "absent":
            return Match(phrase, status, None, None, confidence, None, ranking, [], [])
        boxes = [self.boxes[index] for index in ranked]
        return Match(
            phrase, status, boxes[0], ranked[0], confidence, self.context, ranking, boxes, ranked
        )
