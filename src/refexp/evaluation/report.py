"""Renders the self-contained HTML report."""

from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from refexp.config.evaluation import EvaluateConfig
from refexp.evaluation.evaluator import EvaluationRun
from refexp.evaluation.galleries import build_galleries
from refexp.evaluation.tables import (
    Scores,
    build_split_tables,
    format_interval,
    format_model_labeled_suffix,
    format_score,
)
from refexp.files import write_atomically


@dataclass(frozen=True)
class Curve:
    name: str
    points: list[tuple[float, float]]  # step and value, each scaled to lie from 0 to 1
    low: float
    high: float
    steps: int


def write_report(run: EvaluationRun, scores: Scores, config: EvaluateConfig, path: Path) -> None:
    templates = Environment(
        loader=PackageLoader("refexp.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "figure": format_score,
        "interval": format_interval,
        "caveat": format_model_labeled_suffix,
    }
    # Test splits come first, as val selected the weights and the thresholds.
    splits = sorted(scores["splits"].items(), key=lambda item: item[0] == "val")
    page = templates.get_template("report.html").render(
        scores=scores,
        splits=[(name, split, build_split_tables(split).values()) for name, split in splits],
        curves={
            stage: _build_curves(rows) for stage, rows in run.bundle.read_history().curves.items()
        },
        galleries=build_galleries(run, config.gallery, config.seed),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _build_curves(rows: list[dict[str, float]]) -> list[Curve]:
    curves = []
    for name in dict.fromkeys(name for row in rows for name in row if name != "step"):
        series = [(row["step"], row[name]) for row in rows if name in row]
        values, steps = [value for _, value in series], int(rows[-1]["step"])
        low, high = min(values), max(values)
        points = [
            (step / max(1, steps), (value - low) / (high - low) if high > low else 0.5)
            for step, value in series
        ]
        curves.append(Curve(name.replace("_", " "), points, low, high, steps))
    return curves
