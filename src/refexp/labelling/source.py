"""Reading and validation of the dataset to label."""

from dataclasses import replace

from refexp.config.data import PrepareConfig
from refexp.data.checks.boxes import find_invalid_boxes
from refexp.data.dataset import Dataset
from refexp.data.formats.common.output import FormatFeature
from refexp.data.problems import Problem, raise_errors, show_warnings
from refexp.data.reading import read_without_splitting
from refexp.labelling.destination import Destination
from refexp.labelling.summary import LabelSummary


def read_source(config: PrepareConfig, destination: Destination, summary: LabelSummary) -> Dataset:
    """Read `config.data`. Invalid annotations raise InputError; unreadable images are skipped."""
    strict = config.model_copy(update={"missing_images": "error"})
    dataset, problems = read_without_splitting(
        strict,
        ignored=(destination.output_path, destination.image_directory),
        include_unlisted=True,
    )
    destination.check_input_images([record.image for record in dataset.records if record.image])
    # An image that is in two test splits has a second record, with the same boxes.
    records = [r for r in dataset.records if not r.id.endswith(f"#{r.split}")]
    raise_errors([p for p in problems if p.about == "labels"] + find_invalid_boxes(records))
    show_warnings(problems)
    unread = {problem.origin: problem for problem in problems if problem.about == "image"}
    for record in records:
        if record.image is None:
            absent = Problem(record.origin, f"{record.id} has no photograph", about="image")
            summary.skip(unread.get(record.origin, absent))

    dropped = {reason.replace("_", " "): count for reason, count in dataset.dropped.items()}
    if repeated := sum(len(r.phrases) for r in dataset.records if r.id.endswith(f"#{r.split}")):
        dropped["phrases of an image's second test split"] = repeated
    if dataset.licences and FormatFeature.LICENSES not in destination.format.supported_features:
        dropped[FormatFeature.LICENSES.value] = len(dataset.licences)
    if dataset.unread_fields:
        dropped[f"the fields {', '.join(dataset.unread_fields)}"] = len(dataset.unread_fields)
    summary.left_out = dropped
    return replace(dataset, records=records)
