"""Evaluation of column rules on a DataFrame with Great Expectations."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, Literal

import pandas as pd

from refexp.data.problems import Problem
from refexp.errors import InputError


@dataclass(frozen=True)
class Rule:
    expectation: str  # a class in `great_expectations.expectations`
    arguments: dict[str, Any]
    explain: Callable[[Any], tuple[str, str]]  # Returns the message and hint for a failing row.
    severity: Literal["error", "warning"] = "error"
    about: Literal["labels", "image"] = "labels"


def expect_between(column: str, **bounds: float) -> tuple[str, dict[str, Any]]:
    return "ExpectColumnValuesToBeBetween", {"column": column, **bounds}


def expect_null(column: str) -> tuple[str, dict[str, Any]]:
    return "ExpectColumnValuesToBeNull", {"column": column}


def run_suite(name: str, table: pd.DataFrame, rules: Sequence[Rule]) -> list[Problem]:
    """Return one problem for each failing row, from the first rule that it violates.

    `table` must have an `origin` column. A missing value passes every rule on its column.
    """
    if table.empty:
        return []
    # Great Expectations hashes every cell, and some columns contain whole records.
    checked = table[list(dict.fromkeys(rule.arguments["column"] for rule in rules))]
    return _collect_problems(table, rules, _find_unexpected_rows(name, checked, rules))


def run_bounds(table: pd.DataFrame, rules: Sequence[Rule]) -> list[Problem]:
    """Run `expect_between` rules with pandas only, avoiding the slow Great Expectations import."""

    def find_out_of_range(
        column: str, min_value: float = -inf, max_value: float = inf, strict_min: bool = False
    ) -> list[int]:
        within = table[column].between(min_value, max_value, "right" if strict_min else "both")
        return list(table.index[~within])

    return (
        []
        if table.empty
        else _collect_problems(table, rules, [find_out_of_range(**r.arguments) for r in rules])
    )


def _collect_problems(
    table: pd.DataFrame, rules: Sequence[Rule], unexpected: list[list[int]]
) -> list[Problem]:
    first_violations: dict[int, Rule] = {}
    for rule, rows in zip(rules, unexpected, strict=True):
        for row in rows:
            first_violations.setdefault(row, rule)
    return [
        Problem(row.origin, *rule.explain(row), rule.severity, rule.about)
        for row in table.loc[sorted(first_violations)].itertuples()
        for rule in [first_violations[row.Index]]
    ]


def _find_unexpected_rows(name: str, table: pd.DataFrame, rules: Sequence[Rule]) -> list[list[int]]:
    os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")  # checking data needs no network
    try:
        import great_expectations as gx
        from great_expectations.data_context.types.base import ProgressBarsConfig
    except ImportError as error:
        raise InputError(f"checking data needs `pip install 'refexp[train]'` ({error})") from None

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas(name).add_dataframe_asset(name)
    batch = asset.add_batch_definition_whole_dataframe(name).get_batch({"dataframe": table})
    expectations = [
        getattr(gx.expectations, rule.expectation)(**rule.arguments, meta={"rule": index})
        for index, rule in enumerate(rules)
    ]
    suite = gx.ExpectationSuite(name, expectations=expectations)
    rows = {}
    for result in batch.validate(suite, result_format="COMPLETE").results:
        # An expectation that could not run fails with no rows, which must not count as a pass.
        if result.expectation_config is None or "unexpected_index_list" not in result.result:
            raise RuntimeError(f"the {name} suite could not run: {result.exception_info}")
        rows[result.expectation_config.meta["rule"]] = result.result["unexpected_index_list"]
    return [rows[index] for index in range(len(rules))]
