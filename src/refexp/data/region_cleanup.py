"""Corrections to regions that apply to every format: empty boxes, repeats and crowd marks."""

from collections.abc import Mapping
from dataclasses import replace

from refexp.data.formats.common import DatasetBuilder
from refexp.records import Box, Mask, Phrase, Record, Region


def resolve_crowds(builder: DatasetBuilder) -> None:
    """Apply `prepare.crowds` to `builder.records`. Some tools mark every mask as a crowd."""
    regions = [region for record in builder.records for region in record.regions]
    crowds, mode = [region for region in regions if region.crowd], builder.config.crowds
    if not crowds or mode == "keep":
        return
    if mode == "auto":
        if len(crowds) < len(regions):
            single_categories = {region.category for region in regions if not region.crowd}
            for category, region in {r.category: r for r in reversed(crowds)}.items():
                if category and category not in single_categories:
                    message = f"every box of {category!r} is a crowd, so none is trained on"
                    hint = "If they are single objects, set prepare.crowds=objects"
                    builder.add_warning(region.origin, message, hint)
            return
        message = "every box is marked as a crowd, so all are read as single objects"
        builder.add_warning("", message, "To keep the marks, set prepare.crowds=keep")
    builder.records[:] = [
        replace(record, regions=tuple(replace(region, crowd=False) for region in record.regions))
        for record in builder.records
    ]


def clean_regions(record: Record, builder: DatasetBuilder) -> Record:
    """Drop empty and repeated boxes from `record`, and count them in `builder.dropped`."""
    return _merge_repeated_boxes(_drop_empty_boxes(record, builder), builder)


def reindex_phrase(phrase: Phrase, new_index: Mapping[int, int]) -> Phrase:
    targets = tuple(sorted({new_index[target] for target in phrase.targets}))
    context = None if phrase.context is None else new_index[phrase.context]
    return replace(phrase, targets=targets, context=context)


def _drop_empty_boxes(record: Record, builder: DatasetBuilder) -> Record:
    """Drop zero-area boxes from stray clicks. Referenced ones stay, and fail validation."""
    empty = {
        i for i, r in enumerate(record.regions) if r.box[0] == r.box[2] or r.box[1] == r.box[3]
    }
    empty -= {index for phrase in record.phrases for index in (*phrase.targets, phrase.context)}
    if not empty:
        return record
    builder.dropped["boxes_without_width_or_height"] += len(empty)
    new_index = {
        old: new for new, old in enumerate(sorted(set(range(len(record.regions))) - empty))
    }
    return replace(
        record,
        regions=tuple(record.regions[index] for index in new_index),
        phrases=tuple(reindex_phrase(phrase, new_index) for phrase in record.phrases),
    )


def _merge_repeated_boxes(record: Record, builder: DatasetBuilder) -> Record:
    """Merge equal boxes, unless their categories, masks or crowd marks conflict."""
    if len({region.box for region in record.regions}) == len(record.regions):
        return record
    # A region without a category or a mask inherits the first one given for its box.
    named = {r.box: r for r in reversed(record.regions) if r.category}
    regions = [_inherit_category(region, named.get(region.box)) for region in record.regions]
    masked = {(r.box, r.category, r.crowd): r for r in reversed(regions) if r.mask}
    index_by_key: dict[tuple[Box, str | None, Mask | None, bool], int] = {}
    unique_regions: list[Region] = []
    new_index = {}
    for index, region in enumerate(regions):
        if not region.mask and (source := masked.get((region.box, region.category, region.crowd))):
            region = replace(region, mask=source.mask, model_mask=source.model_mask)
        key = region.box, region.category, region.mask, region.crowd
        new_index[index] = index_by_key.setdefault(key, len(unique_regions))
        if new_index[index] < len(unique_regions):
            builder.dropped["duplicate_boxes"] += 1
            continue
        unique_regions.append(region)
        if (first := named.get(region.box)) and first.category != region.category:
            message = f"one box has two categories, {first.category!r} and {region.category!r}"
            hint = f"Both are kept; if it is one object, remove this one or {first.origin}"
            builder.add_warning(region.origin, message, hint)
    phrases = tuple(reindex_phrase(phrase, new_index) for phrase in record.phrases)
    return replace(record, regions=tuple(unique_regions), phrases=phrases)


def _inherit_category(region: Region, source: Region | None) -> Region:
    if region.category or source is None:
        return region
    return replace(region, category=source.category, category_id=source.category_id)
