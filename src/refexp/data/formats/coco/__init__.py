"""COCO JSON: images, annotations with pixel xywh boxes, and categories."""

from refexp.data.formats.coco.reader import detect_dataset, read_dataset
from refexp.data.formats.coco.writer import write_dataset
from refexp.data.formats.common import Format
from refexp.data.formats.common.output import FormatFeature

FORMAT = Format(
    "coco",
    "COCO (an object with `images` and `annotations`)",
    (".json",),
    detect_dataset,
    read_dataset,
    write_dataset,
    output_suffixes=(".json",),
    supported_features={
        FormatFeature.PHRASES,
        FormatFeature.MASKS,
        FormatFeature.CAPTIONS,
        FormatFeature.LICENSES,
        FormatFeature.IMAGES_WITHOUT_PHRASES,
    },
)
