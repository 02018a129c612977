"""Validation of images: decoding, declared size, and duplicates across splits."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from refexp import limits
from refexp.data.checks.boxes import EXIF_ROTATION_HINT
from refexp.data.checks.suite import Rule, expect_between, expect_null, run_suite
from refexp.data.leakage import get_split_precedence
from refexp.data.problems import Problem
from refexp.errors import InputError
from refexp.files import hash_file
from refexp.images import has_transposing_orientation, open_image
from refexp.progress import track
from refexp.records import Record


def check_record_images(records: Sequence[Record]) -> list[Problem]:
    rows = [_inspect_image(record) for record in track(records, "Checking images", len(records))]
    _mark_duplicates([row for row in rows if row["sha256"]])
    rules = [
        Rule("ExpectColumnValuesToBeUnique", {"column": "id"}, _explain_repeated_id),
        Rule(*expect_null("unreadable"), _explain_unreadable, about="image"),
        Rule(*expect_null("other_size"), _explain_size, about="image"),
        Rule(*expect_between("objects", max_value=limits.BOXES), _explain_crowded),
        Rule(*expect_null("copy"), _explain_copy),
    ]
    return run_suite("images", pd.DataFrame(rows), rules)


def explain_size_mismatch(record: Record, size: tuple[int, int]) -> tuple[str, str]:
    """Return the message and hint for an image whose decoded `size` differs from the record's."""
    declared = f"{record.width} x {record.height}"
    message = f"{record.id} is {size[0]} x {size[1]}, but its labels say {declared}"
    if (
        size == (record.height, record.width)
        and record.image
        and has_transposing_orientation(record.image)
    ):
        return message, EXIF_ROTATION_HINT
    return message, "Use the image that was labelled, or scale the boxes and size to this one"


def _inspect_image(record: Record) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(["unreadable", "other_size", "sha256", "copy"])
    row |= {"origin": record.origin, "id": record.id, "record": record}
    row["objects"] = len(record.regions)
    if record.image:
        try:
            image = open_image(record.image)
        except InputError as error:
            # A prepared dataset names files by hash, so report the record id instead.
            return row | {"unreadable": str(error).replace(str(record.image), record.id)}
        row["sha256"] = record.sha256 or hash_file(record.image)
        if image.size != (record.width, record.height):
            row["other_size"] = image.size
    return row


def _mark_duplicates(rows: list[dict[str, Any]]) -> None:
    """Store in each row a record with the same file in a split of higher precedence, if any."""
    held_out: dict[str, Record] = {}
    for row in sorted(rows, key=lambda row: -get_split_precedence(row["record"].split)):
        other = held_out.setdefault(row["sha256"], row["record"])
        if get_split_precedence(other.split) > get_split_precedence(row["record"].split):
            row["copy"] = other


def _explain_repeated_id(row: Any) -> tuple[str, str]:
    return f"{row.id} names more than one image", "Give each image its own name"


def _explain_unreadable(row: Any) -> tuple[str, str]:
    return row.unreadable, "Replace the file, or remove its rows"


def _explain_size(row: Any) -> tuple[str, str]:
    return explain_size_mismatch(row.record, row.other_size)


def _explain_crowded(row: Any) -> tuple[str, str]:
    message = f"{row.id} has {row.objects:,} boxes, over the limit of {limits.BOXES:,}"
    return message, "Cut the image into tiles"


def _explain_copy(row: Any) -> tuple[str, str]:
    other = f"{row.copy.id} in {row.copy.split} ({row.copy.origin})"
    return (
        f"{row.id} in {row.record.split} is the same file as {other}",
        "Put both in one split or remove one, or the scores will be too good",
    )
