"""Evaluation queries: the dataset's phrases, and probes generated from its labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Literal

from refexp.data.dataset import Dataset
from refexp.data.synthetic.category_phrases import NegativeSampler, group_by_category
from refexp.language.en.inflection import pluralize
from refexp.records import Box, Record

Probe = Literal["negative", "missing", "lone", "small_lone", "twins", "all"]
_SMALL_AREA_FRACTION = 0.02  # of the image's area
_MIN_TWIN_AREA_RATIO = 0.5  # minimum ratio of the smaller area to the larger


@dataclass(frozen=True, slots=True)
class Query:
    """`targets` and `context` index the record's regions."""

    text: str
    targets: tuple[int, ...] = ()
    probe: Probe | None = None  # None: one of the dataset's phrases, which the fields below copy
    category: str = ""  # the class that a probe names
    dataset: str | None = None  # `Phrase.source`
    context: int | None = None
    kind: str = ""
    model_labelled: bool = False

    @property
    def is_single_target(self) -> bool:
        """A dataset's phrase with exactly one target: the task that Precision@1 is defined on."""
        return self.probe is None and len(self.targets) == 1


def build_dataset_queries(record: Record) -> list[Query]:
    return [
        Query(
            phrase.text,
            phrase.targets,
            dataset=phrase.source,
            context=phrase.context,
            kind=phrase.kind or _get_default_kind(len(phrase.targets)),
            model_labelled=phrase.model_labelled,
        )
        for phrase in record.phrases
    ]


class ProbeGenerator:
    """Generates the queries whose ground truth follows from an image's class labels."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self._seed = seed
        with_image = [record for record in dataset.records if record.image]
        self._negatives = NegativeSampler(with_image)
        self._classes = sorted(
            {name for record in with_image for name in group_by_category(record)}
        )

    def generate_present(self, record: Record) -> Iterator[Query]:
        """Yield a query for each class in the image: its bare name, or "all the X"."""
        for name, indexes in group_by_category(record).items() if _is_fully_labeled(record) else ():
            if any(record.regions[index].crowd for index in indexes):
                continue
            areas = sorted(_compute_area(record.regions[index].box) for index in indexes)
            if len(indexes) == 1:
                small = areas[0] < _SMALL_AREA_FRACTION * record.width * record.height
                yield Query(name, tuple(indexes), "small_lone" if small else "lone", name)
                continue
            yield Query(f"all the {pluralize(name)}", tuple(indexes), "all", name)
            if len(indexes) == 2 and areas[0] >= _MIN_TWIN_AREA_RATIO * areas[1]:
                yield Query(name, (), "twins", name)

    def generate_absent(self, record: Record, count: int) -> Iterator[Query]:
        """Yield up to `count` phrases of other images and `count` class names with no target."""
        if not _is_fully_labeled(record):
            return
        rng = Random(f"{self._seed} {record.id}")  # independent of the other images' samples
        for phrase in self._negatives.sample(record, count, rng):
            yield Query(phrase.text, (), "negative")
        # Beside a "white bishop", the class "bishop" is not missing.
        present_words = [set(name.split()) for name in group_by_category(record)]
        missing = [n for n in self._classes if not any(set(n.split()) <= s for s in present_words)]
        for name in rng.sample(missing, min(count, len(missing))):
            yield Query(name, (), "missing", name)


def _is_fully_labeled(record: Record) -> bool:
    """Whether every object is listed and labelled, which the probes' ground truth needs."""
    return record.complete and all(region.category for region in record.regions)


def _get_default_kind(target_count: int) -> str:
    return {0: "no target", 1: "one target"}.get(target_count, "several targets")


def _compute_area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])
