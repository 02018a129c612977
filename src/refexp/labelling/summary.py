"""Counts of what `label` wrote and dropped."""

from dataclasses import dataclass, field

from refexp.data.problems import Problem
from refexp.escaping import escape_controls
from refexp.progress import console


@dataclass
class LabelSummary:
    out: str
    format: str
    images: int = 0
    phrases: int = 0
    needs_review: int = 0
    resumed: int = 0  # images that an interrupted run had finished
    skipped: list[Problem] = field(default_factory=list)  # one for each image left out
    kept_phrases: int = 0  # Human-written phrases copied from the input.
    left_out: dict[str, int] = field(default_factory=dict)  # Dropped input, by reason.

    def skip(self, problem: Problem) -> None:
        console.print(escape_controls(f"skipped {problem.origin}: {problem.message}"))
        self.skipped.append(problem)

    def __str__(self) -> str:
        kept = f"; {self.kept_phrases:,} of the input's phrases kept" if self.kept_phrases else ""
        dropped = ", ".join(f"{reason} ({count:,})" for reason, count in self.left_out.items())
        return (
            f"{self.out}: {self.phrases:,} model-labelled phrases in {self.images:,} images; "
            f"{self.needs_review:,} need review; {len(self.skipped):,} images skipped{kept}"
            + (f"; left out: {dropped}" if dropped else "")
        )
