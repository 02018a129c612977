"""The implementation of the labelling pipeline's tasks."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from refexp.config.base import BaseConfig
from refexp.config.data import PrepareConfig
from refexp.files import acquire_lock, hash_strings
from refexp.kubeflow.tasks import SCRATCH_DIRECTORY, chdir_to_volume
from refexp.labelling.destination import Destination
from refexp.results import Style


class LabelingJob(BaseConfig):
    """The arguments of `refexp label`."""

    prepare: PrepareConfig
    out: Path
    format: str | None = None
    overwrite: bool = False
    model: str | None = None
    candidates: str | None = None
    style: Style = "short"
    masks: bool = False

    def get_destination(self) -> Destination:
        return Destination(self.out, self.prepare.data, self.format, self.overwrite, self.masks)


def run_labeling_shard(settings: str, shard_index: int, shard_count: int, output_path: str) -> None:
    import refexp
    from refexp.labelling.shards import label_shard

    job = LabelingJob.model_validate_json(settings)
    # On the volume, so that a retry or a later run resumes from it.
    journal = _get_work_directory(job) / f"{shard_index}-of-{shard_count}"
    with chdir_to_volume(), acquire_lock(journal.with_suffix(".lock"), job.out):
        destination = job.get_destination()
        model = refexp.load(job.model, candidates=job.candidates)
        label_shard(
            model,
            job.prepare,
            destination,
            journal,
            shard_index,
            shard_count,
            style=job.style,
            masks=job.masks,
        )
        shutil.copyfile(journal, output_path)


def merge_labeling_shards(settings: str, journals: Sequence[str]) -> str:
    import refexp
    from refexp.labelling.label import label
    from refexp.labelling.shards import gather_shards

    job = LabelingJob.model_validate_json(settings)
    with chdir_to_volume():
        destination = job.get_destination()
        gather_shards([Path(journal) for journal in journals], destination)
        model = refexp.load(job.model, candidates=job.candidates)
        summary = label(
            model,
            job.prepare,
            job.out,
            job.format,
            overwrite=job.overwrite,
            style=job.style,
            masks=job.masks,
        )
        shutil.rmtree(_get_work_directory(job), ignore_errors=True)
    return str(summary)


def _get_work_directory(job: LabelingJob) -> Path:
    return SCRATCH_DIRECTORY / "work" / f"label-{hash_strings(str(job.out))}"
