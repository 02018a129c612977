"""Merging of the partial records of an image into one record per split."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from refexp.data.formats.common import DatasetBuilder
from refexp.data.problems import Problem
from refexp.data.region_cleanup import clean_regions, reindex_phrase
from refexp.files import hash_file
from refexp.records import Box, Phrase, Record, Region

# Ids collide across datasets, so an object is keyed by its box. The integer distinguishes
# equal boxes that one file lists as separate objects.
_ObjectKey = tuple[Box, int]


def merge_by_image(builder: DatasetBuilder) -> list[Record]:
    """Return records sorted by id, with regions sorted by box coordinates."""
    by_name = defaultdict(list)
    for record in builder.records:
        by_name[record.id].append(record)
    merged = []
    for name in sorted(by_name):
        parts = by_name[name]
        if problem := _find_image_conflict(parts):
            builder.problems.append(problem)
            continue
        for split_index, (split, kept_parts) in enumerate(_group_by_split(parts, builder).items()):
            record = clean_regions(_merge_parts(parts, kept_parts), builder)
            # An image may be in several test splits, and ids are unique.
            merged.append(
                replace(record, id=f"{name}#{split}" if split_index else name, split=split)
            )
    return merged


def _find_image_conflict(parts: Sequence[Record]) -> Problem | None:
    files = {part.image for part in parts if part.image}
    sizes = {(part.width, part.height) for part in parts if part.width}
    if len(sizes) <= 1 and (len(files) <= 1 or len({hash_file(file) for file in files}) == 1):
        return None
    origins = "; ".join(dict.fromkeys(part.origin for part in parts))
    message = f"{parts[0].id} names images that differ in size or content"
    return Problem(origins, message, "Give each image its own name and one size")


def _group_by_split(parts: Sequence[Record], builder: DatasetBuilder) -> dict[str, list[Record]]:
    """Select the parts whose phrases are kept. Test takes precedence over val, val over train."""
    split_names = {part.split for part in parts} - {""}
    test_splits = split_names - {"train", "val"}
    splits = test_splits or split_names & {"val"} or split_names or {""}
    if "train" in split_names - splits:
        builder.dropped["training_images_also_evaluated"] += 1
    if "val" in split_names - splits:
        builder.dropped["val_images_also_tested"] += 1
    by_split = {}
    for split in sorted(splits):
        # A row without a split inherits the split of the image's other rows.
        kept_parts = [part for part in parts if part.split in (split, "")]
        if split != "train" and builder.config.missing_images == "keep":
            kept_parts = [part for part in kept_parts if part.image]
        if kept_parts:
            by_split[split] = kept_parts
        else:
            builder.dropped["evaluation_images_without_photograph"] += 1
    return by_split


def _merge_parts(parts: Sequence[Record], kept_parts: Sequence[Record]) -> Record:
    """Combine the regions of all `parts` with the phrases of `kept_parts`."""
    objects: dict[_ObjectKey, Region] = {}
    for part in (*kept_parts, *parts):
        for key, region in zip(_get_object_keys(part), part.regions, strict=True):
            objects.setdefault(key, region)
    # Sort by coordinates, because source order and ids often leak the target.
    index_by_key = {key: index for index, key in enumerate(sorted(objects))}

    # Annotators repeat each other, so phrases are deduplicated across parts, not within one.
    phrases: dict[tuple[str, str, tuple[int, ...], int], Phrase] = {}
    for part in kept_parts:
        new_index = {old: index_by_key[key] for old, key in enumerate(_get_object_keys(part))}
        seen: Counter[tuple[str, str, tuple[int, ...]]] = Counter()
        for phrase in part.phrases:
            reindexed = reindex_phrase(phrase, new_index)
            phrase_key = (reindexed.source, reindexed.text, reindexed.targets)
            seen[phrase_key] += 1
            phrases.setdefault((*phrase_key, seen[phrase_key]), reindexed)

    return replace(
        next((part for part in kept_parts if part.image), kept_parts[0]),
        regions=tuple(objects[key] for key in index_by_key),
        phrases=tuple(phrases.values()),
        captions=tuple(dict.fromkeys(caption for part in parts for caption in part.captions)),
        complete=any(part.complete for part in parts),
    )


def _get_object_keys(record: Record) -> list[_ObjectKey]:
    seen: dict[Box, int] = {}
    keys = []
    for region in record.regions:
        seen[region.box] = seen.get(region.box, 0) + 1
        keys.append((region.box, seen[region.box]))
    return keys
