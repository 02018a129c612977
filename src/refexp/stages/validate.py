"""Check the prepared dataset, so that a mistake in the labels stops the run before training."""

from dataclasses import asdict
from pathlib import Path

from refexp.data.dataset import open_dataset
from refexp.data.problems import raise_errors, show_warnings
from refexp.data.validation import check_dataset
from refexp.files import write_json


def validate(*, dataset: Path, output_directory: Path) -> None:
    data = open_dataset(dataset)
    problems = check_dataset(data)
    write_json(output_directory / "problems.json", [asdict(problem) for problem in problems])
    metrics = {
        "images": len(data.records),
        "objects": sum(len(record.regions) for record in data.records),
        "phrases": sum(len(record.phrases) for record in data.records),
        "errors": sum(problem.severity == "error" for problem in problems),
        "warnings": sum(problem.severity == "warning" for problem in problems),
    }
    write_json(output_directory / "metrics.json", metrics)
    show_warnings(problems)
    raise_errors(problems)
