"""Keeps copies of held-out images out of training, and counts those that a model trained on."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from refexp.data.dataset import Dataset
from refexp.data.near_duplicates import ImageSignature, group_copies, match_hashes
from refexp.data.problems import Problem
from refexp.files import hash_file
from refexp.progress import track
from refexp.records import Record


def get_split_precedence(split: str) -> int:
    """An image belongs in its split of highest precedence. Test splits may overlap."""
    return {"": 0, "train": 1, "val": 2}.get(split, 3)


class CopyIndex:
    """Groups the image files of `records` by content. Files are read on first use."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = records

    @cached_property
    def digests(self) -> dict[Path, str]:
        """The SHA-256 of each image file."""
        return _compute_digests(self._records)

    @cached_property
    def group_ids(self) -> dict[Path, str]:
        """For each image file, an id that it shares with its re-encoded and resized copies."""
        signatures = dict(_read_signatures(self.digests))
        digests = list(signatures)
        ids: dict[str, str] = {}
        for group in group_copies(list(signatures.values())):
            ids |= dict.fromkeys((digests[index] for index in group), digests[min(group)])
        return {path: ids.get(digest, digest) for path, digest in self.digests.items()}


def drop_leaked_copies(
    records: list[Record], index: CopyIndex
) -> tuple[list[Record], list[Problem]]:
    """Drop each record whose image has a copy in a given split of higher precedence.

    Returns one warning per dropped record. Identical files are kept, as validation rejects them.
    """
    candidates = [(record, record.image) for record in records if record.image and record.split]
    if len({get_split_precedence(record.split) for record, _ in candidates}) < 2:
        return records, []
    held_out: dict[str, Record] = {}  # The record of highest precedence in each group.
    precedences: dict[str, set[int]] = defaultdict(set)  # By digest.
    for record, path in sorted(candidates, key=lambda row: -get_split_precedence(row[0].split)):
        held_out.setdefault(index.group_ids[path], record)
        precedences[index.digests[path]].add(get_split_precedence(record.split))
    warnings = {}
    for record, path in candidates:
        other, precedence = held_out[index.group_ids[path]], get_split_precedence(record.split)
        if max(precedences[index.digests[path]]) == precedence < get_split_precedence(other.split):
            message = (
                f"{record.id} is left out of {record.split}, because it is a re-saved or resized "
                f"copy of {other.id} in {other.split} ({other.origin})"
            )
            hint = "To use both, put them in one split"
            warnings[record.id] = Problem(record.origin, message, hint, "warning")
    return [record for record in records if record.id not in warnings], list(warnings.values())


def compute_perceptual_hashes(records: Sequence[Record]) -> dict[str, str]:
    """Map the SHA-256 of each readable image file to its perceptual hash."""
    signatures = _read_signatures(_compute_digests(records))
    return {digest: signature.format_hash() for digest, signature in signatures}


def find_trained_on(
    records: Sequence[Record],
    dataset: Dataset,
    training_digests: Collection[str],
    training_hashes: Mapping[str, str],
) -> list[Record]:
    """Return the held-out `records` of `dataset` whose image, or a copy, is a training image.

    `training_digests` and `training_hashes` are from a bundle's history. Older bundles have no
    hashes, so only identical files match.
    """
    digests, matched = _compute_digests(records), set(training_digests)
    if training_hashes:
        # Reading `dataset` compared its training images at a higher resolution than a hash has.
        compared = set(_compute_digests(dataset.split("train")).values())
        if known := [text for digest, text in training_hashes.items() if digest not in compared]:
            queries = compute_perceptual_hashes(records)
            query_digests = list(queries)
            matched |= {query_digests[i] for i in match_hashes(list(queries.values()), known)}
    return [record for record in records if record.image and digests[record.image] in matched]


def _compute_digests(records: Iterable[Record]) -> dict[Path, str]:
    return {r.image: r.sha256 or hash_file(r.image) for r in records if r.image}


def _read_signatures(digests: Mapping[Path, str]) -> Iterable[tuple[str, ImageSignature]]:
    """Yield (digest, signature) for each distinct readable file, in a stable order."""
    paths = {digest: path for path, digest in digests.items()}
    for digest in track(sorted(paths), "Comparing images", len(paths)):
        if signature := ImageSignature.read(paths[digest]):
            yield digest, signature
