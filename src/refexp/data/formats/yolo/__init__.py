"""YOLO: a text file for each image, with a class and a normalized box or polygon on each line."""

from refexp.data.formats.common import Format
from refexp.data.formats.common.output import FormatFeature
from refexp.data.formats.yolo.config import YAML_SUFFIXES
from refexp.data.formats.yolo.reader import detect_dataset, read_dataset
from refexp.data.formats.yolo.writer import OUTPUT_FILES, write_dataset

FORMAT = Format(
    "yolo",
    "YOLO (a directory, or its data.yaml)",
    ("", *YAML_SUFFIXES),
    detect_dataset,
    read_dataset,
    write_dataset,
    output_suffixes=("",),
    output_files=OUTPUT_FILES,
    supported_features={FormatFeature.IMAGES_WITHOUT_PHRASES},
)
