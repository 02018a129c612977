"""Dataset validation that reports all problems in one pass."""

from refexp.config.data import PrepareConfig
from refexp.data.checks.boxes import check_record_boxes
from refexp.data.checks.images import check_record_images
from refexp.data.checks.phrases import check_record_phrases, check_splits
from refexp.data.dataset import Dataset
from refexp.data.problems import Problem, sort_problems
from refexp.data.reading import read_with_problems


def check_data(config: PrepareConfig) -> list[Problem]:
    """Read `config.data` and check it. InputError means that it is not a dataset at all."""
    dataset, problems = read_with_problems(config)
    # Unreadable rows can leave a split empty, so report them instead of the empty split.
    if all(problem.severity == "warning" for problem in problems):
        problems += check_splits(dataset)
    return sort_problems(problems + _check_rows(dataset))


def check_dataset(dataset: Dataset) -> list[Problem]:
    return sort_problems(check_splits(dataset) + _check_rows(dataset))


def _check_rows(dataset: Dataset) -> list[Problem]:
    records = dataset.records
    return (
        check_record_images(records) + check_record_boxes(records) + check_record_phrases(records)
    )
