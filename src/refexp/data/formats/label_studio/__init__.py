"""Label Studio's JSON: shapes in percent, joined to their text areas by id."""

from refexp.data.formats.common import Format
from refexp.data.formats.common.output import FormatFeature
from refexp.data.formats.label_studio.reader import detect_dataset, read_dataset
from refexp.data.formats.label_studio.writer import write_dataset

FORMAT = Format(
    "label-studio",
    "Label Studio's full JSON export (a list of tasks with `data`)",
    (".json",),
    detect_dataset,
    read_dataset,
    write_dataset,
    output_suffixes=(".json",),
    supported_features={
        FormatFeature.PHRASES,
        FormatFeature.CAPTIONS,
        FormatFeature.IMAGES_WITHOUT_PHRASES,
    },
)
