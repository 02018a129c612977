"""Sharded labeling.

Each shard writes a separate journal. `label` resumes from the concatenated journals, so its output
does not depend on the shard count.
"""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from refexp.config.data import PrepareConfig
from refexp.errors import InputError
from refexp.inference.model import Model
from refexp.labelling.describer import Describer
from refexp.labelling.destination import Destination
from refexp.labelling.journal import Journal, get_journal_path
from refexp.labelling.source import read_source
from refexp.labelling.summary import LabelSummary
from refexp.progress import track


def label_shard(
    model: Model,
    config: PrepareConfig,
    destination: Destination,
    path: Path,
    shard_index: int,
    shard_count: int,
    *,
    style: str = "short",
    masks: bool = False,
) -> None:
    """Describe every `shard_count`-th image, from `shard_index`, into the journal at `path`."""
    dataset = read_source(config, destination, LabelSummary("", ""))
    describer, records = (
        Describer(model, dataset, style, masks),
        dataset.records[shard_index::shard_count],
    )
    with path.open("a+b") as file:
        journal = Journal(file)
        for record in track(records, "Labelling", len(records)):
            with suppress(InputError):  # `label` retries this image and reports the error.
                if record.image:
                    describer.describe_cached(record, record.image, journal)


def gather_shards(journals: Sequence[Path], destination: Destination) -> None:
    with destination.lock_output(), get_journal_path(destination.output_path).open("a+b") as merged:
        Journal(merged)  # Truncates an incomplete last line.
        for path in journals:
            with path.open("rb") as part:
                shutil.copyfileobj(part, merged)
