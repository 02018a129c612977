"""Warnings on the validity of the scores."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from refexp.checkpoint.bundle import History
from refexp.data.dataset import Dataset
from refexp.records import Record

# Phrases in each official split, by dataset and `split_by`.
OFFICIAL_SIZES = {
    ("refcoco", "unc"): {"train": 120_624, "val": 10_834, "testA": 5_657, "testB": 5_095},
    ("refcoco+", "unc"): {"train": 120_191, "val": 10_758, "testA": 5_726, "testB": 4_889},
    ("refcocog", "google"): {"train": 85_474, "val": 9_536},
    ("refcocog", "umd"): {"train": 80_512, "val": 4_896, "test": 9_602},
}
_MIN_RELIABLE_IMAGES = 20


def iter_evaluation_warnings(
    dataset: Dataset, scored: Mapping[str, Sequence[Record]], trained_on: Mapping[str, int]
) -> Iterator[str]:
    """Yield warnings. `scored` (records) and `trained_on` (image counts) are keyed by split."""
    for split, records in scored.items():
        yield from iter_model_labeled_warnings(split, records)
        yield from _check_coverage(
            split, len(records), len(dataset.split(split)), trained_on[split]
        )
        yield from _check_official_sizes(split, records, dataset.split_by)
    if not any(trained_on.values()):
        yield "None of these images is in the model's record of its training images."
    yield (
        "That record misses cropped or flipped copies, annotations that were trained on without "
        "their photographs, and what the pretrained networks saw (DETR saw COCO)."
    )
    names = sorted({name for records in scored.values() for name in _count_phrases(records)})
    if any(name.lower() == benchmark for name in names for benchmark, _ in OFFICIAL_SIZES):
        yield (
            "RefCOCOg splits COCO's images differently from RefCOCO and RefCOCO+, so their "
            "training and test splits share images. The starter trained on all three."
        )
    for name in names:
        if name in dataset.split_by:
            yield f"The splits of {name} are those of split_by={dataset.split_by[name]}."
        source_records = (r for r in dataset.records if any(p.source == name for p in r.phrases))
        if all(record.lists_only_targets for record in source_records):
            yield (
                f"In {name}, the given boxes are only the objects referred to, which is an "
                "easier task than choosing among all of an image's objects."
            )


def iter_history_warnings(history: History) -> Iterator[str]:
    if unhashed_count := len(set(history.images) - history.perceptual_hashes.keys()):
        yield (
            f"{unhashed_count:,} of the model's training images were recorded by file hash only, "
            "so re-saved or resized copies of those are not counted."
        )


def iter_model_labeled_warnings(split: str, records: Sequence[Record]) -> Iterator[str]:
    labeled_counts = Counter(p.source for r in records for p in r.phrases if p.model_labelled)
    for name, count in sorted(labeled_counts.items()):
        yield (
            f"{count:,} of the {_count_phrases(records)[name]:,} {split} phrases of "
            f"{name or 'the data'} are model-labelled: scores on them measure agreement with "
            "what wrote them, not with people."
        )


def _check_coverage(
    split: str, scored_count: int, total_count: int, trained_on: int
) -> Iterator[str]:
    if trained_on:
        yield f"The model trained on {trained_on:,} of the {scored_count:,} {split} images."
    if scored_count < total_count:
        yield (
            f"{scored_count:,} of the {total_count:,} {split} images were scored. The rest have no "
            "photograph or no phrase, or are past evaluate.max_images."
        )
    if scored_count < _MIN_RELIABLE_IMAGES:
        yield f"With {scored_count} images, {split} says little: even its intervals are rough."


def _check_official_sizes(
    split: str, records: Sequence[Record], split_by: Mapping[str, str]
) -> Iterator[str]:
    for name, count in sorted(_count_phrases(records).items()):
        # An older prepared dataset does not name its `split_by`, so it may be any.
        schemes = [
            sizes
            for (benchmark, scheme), sizes in OFFICIAL_SIZES.items()
            if name.lower() == benchmark and split_by.get(name, scheme) == scheme
        ]
        official = [sizes[split] for sizes in schemes if split in sizes]
        if schemes and count not in official:
            sizes = " or ".join(f"{size:,}" for size in official)
            detail = (
                f"the official split has {sizes}" if official else "no official split has that name"
            )
            yield (
                f"{name} {split} was scored on {count:,} phrases, and {detail}: these are not "
                "official scores."
            )


def _count_phrases(records: Sequence[Record]) -> Counter[str]:
    return Counter(phrase.source for record in records for phrase in record.phrases)
