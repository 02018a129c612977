"""The interface that each format module implements."""

from collections.abc import Callable, Set
from dataclasses import dataclass
from pathlib import Path

from refexp.data.formats.common.builder import DatasetBuilder
from refexp.data.formats.common.output import FormatFeature, LabeledDataset


@dataclass(frozen=True)
class Format:
    name: str  # for `label --format` and `prepare.format`
    description: str  # for messages
    suffixes: tuple[str, ...]  # input file suffixes; "" means a directory
    detect: Callable[[Path, DatasetBuilder], bool]  # called only for paths with `suffixes`
    read: Callable[[Path, DatasetBuilder], None]
    write: Callable[[LabeledDataset, Path], None] | None = None
    output_suffixes: tuple[str, ...] = ()
    output_files: tuple[str, ...] = ()  # file names, if the output is a directory
    supported_features: Set[FormatFeature] = frozenset()  # what `write` preserves
    # Datasets of this format index one image collection, as RefCOCO and RefCOCO+ index COCO.
    shares_images: bool = False
    # Each annotation file describes one image and is named after it, not after a split.
    is_per_image: bool = False
