"""Merge the starter's inputs by COCO image id, so that no held-out image is trained on."""

import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from refexp.config.data import PrepareConfig
from refexp.data.dataset import Dataset
from refexp.data.discovery import read_datasets
from refexp.data.formats.common import DatasetBuilder
from refexp.data.formats.common.walking import is_image_file, walk_files
from refexp.data.gc_utils import pause_gc
from refexp.data.merging import merge_by_image
from refexp.data.near_duplicates import ImageSignature, match_hashes
from refexp.data.problems import raise_errors
from refexp.errors import InputError
from refexp.experiments.starter import inputs
from refexp.progress import track
from refexp.records import Record, Region

_MAX_ROUNDING_ERROR = 1.0  # pixels; each input rounds COCO's boxes differently


@pause_gc()
def assemble_dataset(data_directory: Path, natural_path: Path) -> Dataset:
    """Return one record for each COCO image of the inputs.

    An image that any input has in val or test is never in train. If that input has no photograph
    of it, the image is left out.
    """
    inputs.check_inputs(data_directory)
    # The first input that has an image supplies its photograph and its exact boxes.
    builders = [
        _read_input(PrepareConfig(data=data_directory / inputs.COCO_ANNOTATIONS)),
        _read_input(PrepareConfig(data=data_directory / inputs.REFCOCO_DIRECTORY)),
        _read_archive(data_directory / inputs.REFCOCO_ARCHIVE),
        _read_natural(natural_path, data_directory / inputs.COCO_IMAGES),
    ]
    parts_by_id = defaultdict(list)
    merged = DatasetBuilder(PrepareConfig(missing_images="keep"))
    for builder in builders:
        merged.dropped += builder.dropped
        for record in builder.records:
            parts_by_id[_parse_coco_id(record.id)].append(record)
    for parts in parts_by_id.values():
        merged.records += _align_parts(parts)
    records = merge_by_image(merged)
    raise_errors(merged.problems)

    kept_records = _drop_evaluation_images(records, data_directory / inputs.EVALUATION_DIRECTORY)
    merged.dropped["training_images_in_evaluation_sets"] = len(records) - len(kept_records)
    return Dataset(
        kept_records,
        dropped=dict(sorted(merged.dropped.items())),
        split_by={source: name for b in builders for source, name in b.split_by.items()},
        licences=tuple(dict.fromkeys(item for b in builders for item in b.licenses)),
    )


def _read_input(config: PrepareConfig) -> DatasetBuilder:
    """Read `config.data` without merging, which would drop held-out images without photographs."""
    builder = DatasetBuilder(config)
    read_datasets(builder)
    raise_errors(builder.problems)
    if unsplit := next((record for record in builder.records if not record.split), None):
        raise InputError(f"{config.data}: {unsplit.id} has no split; each image needs one")
    return builder


def _read_archive(path: Path) -> DatasetBuilder:
    with TemporaryDirectory() as directory:
        try:
            with tarfile.open(path) as archive:
                archive.extractall(directory, filter="data")
        except (tarfile.TarError, EOFError) as error:
            raise InputError(f"{path} is not a valid tar archive: {error}") from None
        builder = _read_input(PrepareConfig(data=Path(directory), missing_images="keep"))
    builder.records = [replace(record, image=None) for record in builder.records]
    return builder


def _read_natural(path: Path, image_directory: Path) -> DatasetBuilder:
    """Read the boxes without categories; `_align_parts` restores those of COCO's objects.

    The other objects are not boxed exhaustively, so they must not become detector classes.
    """
    builder = _read_input(PrepareConfig(data=path, images=image_directory))
    builder.records = [
        replace(record, regions=tuple(replace(r, category=None) for r in record.regions))
        for record in builder.records
    ]
    return builder


def _parse_coco_id(name: str) -> int:
    if match := re.search(r"\d+$", Path(name).stem):
        return int(match[0])
    raise InputError(f"the image name {name!r} does not end in a COCO image id")


def _align_parts(parts: Sequence[Record]) -> Iterator[Record]:
    """Give the records of one image the name, photograph and boxes of the first."""
    reference = parts[0]
    reference_boxes = {region.box for region in reference.regions}

    def align_region(region: Region) -> Region:
        if region.box in reference_boxes and region.category:
            return region

        def compute_distance(other: Region) -> float:
            return max(abs(a - b) for a, b in zip(region.box, other.box, strict=True))

        nearest = min(reference.regions, key=compute_distance, default=region)
        return nearest if compute_distance(nearest) <= _MAX_ROUNDING_ERROR else region

    for part in parts:
        yield replace(
            part,
            id=reference.id,
            image=reference.image if part.image else None,
            regions=tuple(map(align_region, part.regions)),
        )


def _drop_evaluation_images(records: list[Record], directory: Path) -> list[Record]:
    """Drop the training records that show an image under `directory`, by content or COCO id."""
    paths = list(filter(is_image_file, walk_files(directory)))
    coco_ids = {int(path.stem) for path in paths if path.stem.isdecimal()}
    train_hashes = _hash_images([r.image for r in records if r.image and r.split == "train"])
    train_paths = list(train_hashes)
    indexes = match_hashes(list(train_hashes.values()), list(_hash_images(paths).values()))
    copies = {train_paths[index] for index in indexes}

    def is_evaluated(record: Record) -> bool:
        return record.image in copies or _parse_coco_id(record.id) in coco_ids

    return [record for record in records if record.split != "train" or not is_evaluated(record)]


def _hash_images(paths: Sequence[Path]) -> dict[Path, str]:
    """Return the perceptual hash of each image that can be decoded."""
    return {
        path: signature.format_hash()
        for path in track(paths, "Hashing images", len(paths))
        if (signature := ImageSignature.read(path))
    }
