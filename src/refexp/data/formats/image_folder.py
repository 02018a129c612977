"""Unannotated images, for which `refexp label` proposes boxes."""

from pathlib import Path

from refexp.data.formats.common import DatasetBuilder, MutableRecord


def read_images(images: list[Path], builder: DatasetBuilder) -> None:
    for image in images:
        name = builder.format_path(image)
        builder.add_record(MutableRecord(name, image, origin=name, complete=False))
