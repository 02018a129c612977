import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pipelines.labelling import build_pipeline
from refexp.config.data import PrepareConfig
from refexp.data.dataset import open_dataset
from refexp.errors import InputError
from refexp.inference.scene import Scene
from refexp.kubeflow import labelling, tasks
from refexp.kubeflow.cluster import ClusterConfig
from refexp.kubeflow.commands import labeling_app
from refexp.kubeflow.labelling import LabelingJob
from refexp.labelling.label import label
from refexp.labelling.shards import gather_shards
from refexp.project_files import get_project_root
from refexp.scaffold.project import init_project
from tests.drivers.compiled import get_tasks
from tests.drivers.project import Project


@pytest.fixture
def job(tiny_run, tmp_path, monkeypatch):
    """Five images without boxes, and a file that only looks like one."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for number, record in enumerate(open_dataset(tiny_run / "dataset").records[:5]):
        shutil.copy(record.image, tmp_path / f"photos/{number}{record.image.suffix}")
    (tmp_path / "photos/2-broken.png").write_text("not a picture")
    return LabelingJob(
        prepare=PrepareConfig(data="photos"), out="out.json", model=str(tiny_run / "bundle")
    )


@pytest.fixture
def unsharded(job, tiny_model):
    summary = label(tiny_model, job.prepare, job.out)
    assert summary.phrases and len(summary.skipped) == 1
    written = job.out.read_bytes()
    job.out.unlink()
    return written, str(summary)


@pytest.mark.parametrize("shards", [1, 2, 7])
def test_result_is_independent_of_shard_count(job, unsharded, shards, monkeypatch):
    described, describe = [], Scene.describe
    monkeypatch.setattr(Scene, "describe", lambda *a, **k: described.append(1) or describe(*a, **k))
    settings = job.model_dump_json()

    for shard in [*range(shards), 0]:  # the first is retried
        labelling.run_labeling_shard(settings, shard, shards, f"part-{shard}")
    assert len(described) == 5
    summary_text = labelling.merge_labeling_shards(
        settings, [f"part-{shard}" for shard in reversed(range(shards))]
    )

    assert (job.out.read_bytes(), summary_text) == unsharded
    assert len(described) == 5
    assert not any((tasks.SCRATCH_DIRECTORY / "work").iterdir())


def test_existing_output_fails_shard_early(job):
    job.out.write_text("corrected by hand")
    with pytest.raises(InputError, match="--overwrite"):
        labelling.run_labeling_shard(job.model_dump_json(), 0, 2, "part")


def test_format_without_masks_fails_shard_early(job):
    table = job.model_copy(update={"out": Path("out.csv"), "masks": True})
    with pytest.raises(InputError, match="cannot hold masks"):
        labelling.run_labeling_shard(table.model_dump_json(), 0, 2, "part")


def test_pipeline_output_matches_label_command(job, tiny_model, tmp_path):
    for path in Path("photos").glob("[234].*"):  # masks take their time
        path.unlink()
    label(tiny_model, job.prepare, job.out, style="appearance", masks=True)
    expected = job.out.read_bytes()
    job.out.unlink()
    init_project(tmp_path)
    options = ("--model", job.model, "--shards", 2, "--style", "appearance", "--masks")

    Project(tmp_path).run(
        "python", "-m", "pipelines.labelling", "photos", "--out", job.out, *options
    )

    assert job.out.read_bytes() == expected and b"model_mask" in expected
    # Had the shards worked with other options, the merge would have silently redone it all.
    journals = list((tasks.SCRATCH_DIRECTORY / "runs").glob("**/label-part*/out"))
    gather_shards(journals, job.get_destination())
    assert label(tiny_model, job.prepare, job.out, style="appearance", masks=True).resumed == 2


def test_cluster_shards_use_gpus_without_caching(tmp_path, monkeypatch):
    monkeypatch.chdir(get_project_root())
    arguments = ["photos", "--out", "out.csv", "--compile", str(tmp_path / "p.yaml")]
    CliRunner().invoke(labeling_app, arguments, obj=build_pipeline, catch_exceptions=False)
    assert '"out":"out.csv"' in (tmp_path / "p.yaml").read_text()

    pipeline = build_pipeline(LabelingJob(prepare=PrepareConfig(), out="out.csv"), ClusterConfig())
    graph = get_tasks(pipeline)
    assert graph["merge-parts"].sources == {"parts": "label-part"}
    assert not any(task.cached for task in graph.values())
    executors = pipeline.pipeline_spec.deployment_spec["executors"]
    on_gpu = [name for name, executor in executors.items() if "accelerator" in str(executor)]
    assert on_gpu == ["exec-label-part"]
