"""Deterministic split assignment for data that lacks val or test."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from refexp.config.data import PrepareConfig
from refexp.data.leakage import CopyIndex, get_split_precedence
from refexp.records import Record


def assign_splits(records: list[Record], config: PrepareConfig, index: CopyIndex) -> list[Record]:
    """Fill the evaluation splits that are missing, and put the other unsplit images in train.

    They are drawn from the images without a split or, when every image has one, from train.
    """
    given_splits = {record.split for record in records}
    fractions = {
        "val": config.val_fraction * ("val" not in given_splits),
        "test": config.test_fraction * (not any(name.startswith("test") for name in given_splits)),
    }
    pool = "" if "" in given_splits else "train"
    if not any(fractions.values()) and pool == "train":
        return records

    split_by_id: dict[str, str] = {}
    free_groups = []
    # Copies of an image share a split, and follow a copy whose split is given.
    for group in _group_records(records, index):
        if fixed_splits := [record.split for record in group if record.split != pool]:
            split = max(fixed_splits, key=get_split_precedence)
            split_by_id |= {record.id: split for record in group if not record.split}
        elif any(record.is_labelled for record in group):
            free_groups.append(group)
    keys = [
        [_compute_split_key(index.digests[r.image], config.split_seed) for r in group if r.image]
        for group in free_groups
    ]
    has_phrases = [any(record.phrases for record in group) for group in free_groups]
    for group, split in zip(free_groups, _select_splits(keys, has_phrases, fractions), strict=True):
        split_by_id |= {record.id: split for record in group}
    return [replace(r, split=split_by_id.get(r.id, r.split or "train")) for r in records]


def _compute_split_key(digest: str, seed: int) -> float:
    """Return a uniform value in [0, 1) that depends on no other image."""
    return int.from_bytes(hashlib.sha256(f"{seed}{digest}".encode()).digest()[:8]) / 2**64


def _select_splits(
    keys: list[list[float]], has_phrases: list[bool], fractions: dict[str, float]
) -> list[str]:
    """Return each group's split: val for low `keys`, test for high ones, and otherwise train.

    One key in the training range suffices, so a new copy never moves an image out of train.
    """
    splits = []
    for group_keys in keys:
        if any(fractions["val"] <= key <= 1 - fractions["test"] for key in group_keys):
            splits.append("train")
        else:
            splits.append("val" if min(group_keys) < fractions["val"] else "test")

    # In a small dataset a split may be empty. It then takes the group nearest to its key range.
    eligible = [i for i, has_phrase in enumerate(has_phrases) if has_phrase] or range(len(keys))
    distance = {
        "train": lambda i: abs(min(keys[i]) - 0.5),
        "val": lambda i: max(keys[i]),
        "test": lambda i: -min(keys[i]),
    }
    filled: list[str] = []  # In order of priority: training requires val but not test.
    for split in ["train", *(name for name, fraction in fractions.items() if fraction)]:
        group_counts = Counter(splits[i] for i in eligible)
        if split not in group_counts:
            spare = [i for i in eligible if group_counts[splits[i]] > 1] or [
                i for i in eligible if splits[i] not in filled
            ]
            if spare:
                splits[min(spare, key=distance[split])] = split
        filled.append(split)
    return splits


def _group_records(records: list[Record], index: CopyIndex) -> list[list[Record]]:
    """Group the records that have an image file by the original that they derive from."""
    groups = DisjointSet(index.group_ids.values())
    # Roboflow names each flipped or cropped copy of NAME.jpg like NAME_jpg.rf.HASH.jpg.
    originals: dict[str, str] = {}
    for path, group_id in index.group_ids.items():
        if ".rf." in path.name:
            groups.merge(group_id, originals.setdefault(path.name.partition(".rf.")[0], group_id))
    grouped = defaultdict(list)
    for record in records:
        if record.image:
            grouped[groups[index.group_ids[record.image]]].append(record)
    return list(grouped.values())
