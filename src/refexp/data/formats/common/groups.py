"""Objects that are drawn as several shapes, such as the visible parts of an occluded object."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from refexp.data.formats.common.builder import DatasetBuilder, MutableRecord
from refexp.data.formats.common.geometry import compute_bounding_box
from refexp.data.formats.common.masks import merge_masks
from refexp.records import Region


class Shape(NamedTuple):
    region: Region
    texts: Sequence[str]
    group_id: str | None


def add_shapes(record: MutableRecord, shapes: Sequence[Shape], builder: DatasetBuilder) -> None:
    """Append a region for each shape. Shapes with equal `group_id` and category share one."""
    groups: dict[tuple[object, ...], list[Shape]] = defaultdict(list)
    for index, shape in enumerate(shapes):
        groups[index if shape.group_id is None else shape.group_id, shape.region.category].append(
            shape
        )
    for group in groups.values():
        region, texts = group[0].region, group[0].texts
        with builder.catch_errors(region.origin):
            if len(group) > 1:
                box = compute_bounding_box([value for shape in group for value in shape.region.box])
                masks = [shape.region.mask for shape in group if shape.region.mask]
                region = replace(region, box=box, mask=merge_masks(masks, record.get_size()))
                texts = list(dict.fromkeys(text for shape in group for text in shape.texts))
            record.regions.append(region)
            builder.add_phrases(record, texts, [len(record.regions) - 1], region.origin)
