"""Dataset errors and warnings, with their source location and a hint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from refexp.errors import InputError
from refexp.escaping import escape_controls
from refexp.progress import console
from refexp.text import get_natural_sort_key

_MAX_REPORTED_ERRORS = 20
_MAX_REPORTED_WARNINGS = 5


@dataclass(frozen=True)
class Problem:
    origin: str  # file and row
    message: str
    advice: str = ""
    severity: Literal["error", "warning"] = "error"  # only an error stops a run
    about: Literal["labels", "image"] = "labels"

    def __str__(self) -> str:
        location = f"{self.origin}: " if self.origin else ""
        advice = f". {self.advice}" if self.advice else ""
        return f"{self.severity}: {location}{self.message}{advice}"


def sort_problems(problems: Sequence[Problem]) -> list[Problem]:
    """Deduplicate `problems` and sort them by origin in natural order (row 9 before row 10)."""
    return sorted(dict.fromkeys(problems), key=lambda problem: get_natural_sort_key(problem.origin))


def show_warnings(problems: Sequence[Problem]) -> None:
    warnings = [problem for problem in problems if problem.severity == "warning"]
    for warning in warnings[:_MAX_REPORTED_WARNINGS]:
        console.print(escape_controls(str(warning)))
    if len(warnings) > _MAX_REPORTED_WARNINGS:
        console.print(f"... `refexp validate DATA` lists all {len(warnings):,} warnings")


def raise_errors(problems: Sequence[Problem]) -> None:
    """Raise InputError listing the first errors in `problems`, if there are any."""
    errors = [str(p).removeprefix("error: ") for p in problems if p.severity == "error"]
    if len(errors) == 1:
        raise InputError(errors[0])
    if errors:
        lines = [f"the data has {len(errors):,} errors:", *errors[:_MAX_REPORTED_ERRORS]]
        if len(errors) > _MAX_REPORTED_ERRORS:
            lines.append("... `refexp validate DATA` lists them all")
        raise InputError("\n  ".join(lines))
