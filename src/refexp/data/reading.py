"""The entry point for any DATA argument: read, merge and split."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from refexp.config.data import PrepareConfig
from refexp.data.dataset import MANIFEST, Dataset, open_dataset, read_format_version
from refexp.data.discovery import read_datasets
from refexp.data.formats.common import DatasetBuilder
from refexp.data.formats.image_folder import read_images
from refexp.data.gc_utils import pause_gc
from refexp.data.leakage import CopyIndex, drop_leaked_copies
from refexp.data.merging import merge_by_image
from refexp.data.problems import Problem, raise_errors, show_warnings, sort_problems
from refexp.data.region_cleanup import resolve_crowds
from refexp.data.splitting import assign_splits
from refexp.errors import InputError

_FIRST_LEAK_FREE_VERSION = 3  # Earlier prepared datasets may have copies in two splits.
_LEAKED_COPIES = "copies_of_held_out_images"
_HINTS = {"phrases_that_need_review": "Correct each one, or clear its mark"}


def read_data(config: PrepareConfig) -> Dataset:
    """Read `config.data`, or raise InputError naming the rows that cannot be read."""
    dataset, problems = read_with_problems(config)
    raise_errors(problems)
    show_warnings(problems)
    return dataset


def read_with_problems(config: PrepareConfig) -> tuple[Dataset, list[Problem]]:
    """Return the readable rows with splits assigned, and a problem for each other row."""
    dataset, problems = read_without_splitting(config)
    is_prepared = (config.data / MANIFEST).is_file()
    if is_prepared and read_format_version(config.data) >= _FIRST_LEAK_FREE_VERSION:
        return dataset, problems
    index = CopyIndex(dataset.records)
    kept_records, leaks = drop_leaked_copies(dataset.records, index)
    if leaks:
        problems += leaks
        dataset = replace(dataset, dropped=dataset.dropped | {_LEAKED_COPIES: len(leaks)})
    records = kept_records if is_prepared else assign_splits(kept_records, config, index)
    moved_count = sum(
        old.split == "train" != new.split for old, new in zip(kept_records, records, strict=True)
    )
    if moved_count:
        message = (
            f"the data lacks val or test, so {moved_count:,} training images are set aside for that"
        )
        problems.append(Problem("", message, severity="warning"))
    return replace(dataset, records=records), problems


@pause_gc()
def read_without_splitting(
    config: PrepareConfig, ignored: Collection[Path] = (), *, include_unlisted: bool = False
) -> tuple[Dataset, list[Problem]]:
    """Like `read_with_problems`, but records without a source split have the split "".

    `ignored` lists paths inside the data directory to skip. With `include_unlisted`, its images
    that no annotation file lists become records without regions.
    """
    if (config.data / MANIFEST).is_file():
        return open_dataset(config.data), []
    if config.images and not config.images.is_dir():
        raise InputError(f"prepare.images: {config.images} is not a directory")
    builder = DatasetBuilder(config)
    try:
        read_datasets(builder, ignored)
    except OSError as error:
        raise InputError(f"{error.filename or config.data}: {error.strerror or error}") from None
    if not builder.records and not builder.problems and not builder.dropped:
        raise InputError(f"{config.data} lists no images")
    _resolve_unlisted_images(builder, include_unlisted)
    resolve_crowds(builder)
    records = merge_by_image(builder)
    if config.model_labelled:
        records = [
            replace(record, phrases=tuple(replace(p, model_labelled=True) for p in record.phrases))
            for record in records
        ]
    dropped = dict(sorted(builder.dropped.items()))
    for reason, count in dropped.items():
        message = f"left out: {reason.replace('_', ' ')} ({count:,})"
        builder.add_warning("", message, _HINTS.get(reason, ""))
    dataset = Dataset(
        records,
        dropped=dropped,
        split_by=builder.split_by,
        licences=tuple(dict.fromkeys(builder.licenses)),
        unread_fields=tuple(sorted(builder.unread_fields)),
    )
    return dataset, sort_problems(builder.problems)


def _resolve_unlisted_images(builder: DatasetBuilder, include: bool) -> None:
    """Add `builder.unlisted_images` as records if `include`, and warn about those left out."""
    left_out = builder.unlisted_images
    if include:
        ids = {record.id for record in builder.records}  # A record's id must stay unique.
        builder.begin_source("", "")
        read_images([path for path in left_out if builder.format_path(path) not in ids], builder)
        left_out = [path for path in left_out if builder.format_path(path) in ids]
    if left_out:
        message = f"left out: images that no annotation lists ({len(left_out):,})"
        builder.add_warning("", f"{message}, such as {builder.format_path(left_out[0])}")
