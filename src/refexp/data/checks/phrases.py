"""Validation of phrases, and of the number of examples in each split."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from refexp import limits
from refexp.data.checks.suite import Rule, expect_between, run_suite
from refexp.data.dataset import Dataset
from refexp.data.problems import Problem
from refexp.records import Record
from refexp.text import tokenize


def check_record_phrases(records: Sequence[Record]) -> list[Problem]:
    rows = [
        (
            phrase.origin,
            phrase.text,
            len(tokenize(phrase.text)),
            all(
                i is None or 0 <= i < len(record.regions) for i in (*phrase.targets, phrase.context)
            ),
        )
        for record in records
        for phrase in record.phrases
    ]
    table = pd.DataFrame(rows, columns=["origin", "text", "words", "linked"])
    rules = [
        Rule(
            "ExpectColumnValuesToBeInSet",
            {"column": "linked", "value_set": [True]},
            lambda row: (f"{row.text!r} refers to a box that its image lacks", "Prepare it again"),
        ),
        Rule(
            "ExpectColumnValueLengthsToBeBetween",
            {"column": "text", "min_value": 1, "max_value": limits.PHRASE_CHARACTERS},
            _explain_length,
        ),
        Rule(
            *expect_between("words", min_value=1),
            lambda row: (f"the phrase {row.text!r} has no words", "Rewrite or remove it"),
            "warning",
        ),
    ]
    return run_suite("phrases", table, rules)


def check_splits(dataset: Dataset) -> list[Problem]:
    problems = []
    if not any(record.phrases for record in dataset.records):
        hint = "If a field holds phrases, name it in prepare.phrase_field"
        if not any(record.is_labelled for record in dataset.records):
            message = "the data has no phrases and no categories, so it suits only `refexp label`"
            return [Problem("", message, hint)]
        if dataset.unread_fields:
            message = f"the data has no phrases; not read: {', '.join(dataset.unread_fields)}"
            problems.append(Problem("", message, hint, "warning"))
    test_splits = [name for name in dataset.splits if name not in ("train", "val")]
    rows = [
        ("", name, sum(map(_count_examples, dataset.split(name))))
        for name in ("train", "val", *(test_splits or ["test"]))
    ]
    table = pd.DataFrame(rows, columns=["origin", "split", "examples"])
    rule = Rule(*expect_between("examples", min_value=1), _explain_empty)
    return problems + run_suite("splits", table, [rule])


def _count_examples(record: Record) -> int:
    category_count = sum(bool(r.category) and not r.crowd for r in record.regions)
    return category_count + sum(bool(phrase.targets) for phrase in record.phrases)


def _explain_length(row: Any) -> tuple[str, str]:
    return (
        f"the phrase has {len(row.text):,} characters, and the limit is "
        f"1 to {limits.PHRASE_CHARACTERS}",
        "Rewrite it; in a table, look for a quotation mark that is never closed",
    )


def _explain_empty(row: Any) -> tuple[str, str]:
    return (
        f"the {row.split} split has no phrase with a box, and no non-crowd box with a category",
        "Training needs train, val and test, the last two with photographs: give each at least "
        "one image, or give no splits and three or more different images",
    )
