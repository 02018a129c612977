"""The implementation of the Kubeflow tasks. Relative paths start from the pipeline's volume."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from refexp.config.data import PrepareConfig
from refexp.config.loading import flatten_config, load_config
from refexp.errors import GateError
from refexp.files import acquire_lock, hash_directory, hash_strings
from refexp.fingerprint import compute_fingerprint
from refexp.kubeflow.sources import fetch_data
from refexp.project_files import get_project_root
from refexp.stages.registry import STAGES, STAGES_BY_NAME
from refexp.stages.run import resolve_stage_function

VOLUME_VARIABLE = "REFEXP_VOLUME"
SCRATCH_DIRECTORY = Path("artifacts/kubeflow")


class Artifact(Protocol):
    path: str
    metadata: dict[str, Any]


def parse_stage_config(name: str, settings: str) -> Any:
    """Parse a stage's config from JSON. Kubeflow would turn a dict's integers into floats."""
    return getattr(load_config(None, [f"{name}={settings}"]), name)


def run_task(name: str, settings: str = "", **arguments: Artifact | int) -> None:
    """Run a stage on artifacts, which are named as in the stage table."""
    stage, stage_arguments = STAGES_BY_NAME[name], _build_stage_arguments(arguments)
    sections = [parse_stage_config(name, settings)] if stage.has_config else []
    with chdir_to_volume():
        # The work directory is keyed by settings and inputs, so only an identical task resumes it.
        inputs = [str(value) for key, value in stage_arguments.items() if key != "output_directory"]
        work_directory = SCRATCH_DIRECTORY / "work" / f"{name}-{hash_strings(settings, *inputs)}"
        if not stage.resumable:
            resolve_stage_function(stage)(*sections, **stage_arguments)
            return
        with acquire_lock(SCRATCH_DIRECTORY / "locks" / work_directory.name, work_directory):
            resolve_stage_function(stage)(
                *sections, **stage_arguments, work_directory=work_directory
            )
            shutil.rmtree(work_directory, ignore_errors=True)


def run_gate_task(settings: str, **artifacts: Artifact) -> bool:
    from refexp.stages.gate import run_gate

    with chdir_to_volume():
        return run_gate(
            parse_stage_config("gate", settings), **_build_stage_arguments(artifacts)
        ).passed


def raise_gate_error(gate: Artifact) -> None:
    reasons = json.loads(Path(gate.path, "decision.json").read_bytes())["reasons"]
    raise GateError(f"the gate refused the model: {'; '.join(reasons)}")


def snapshot_dataset(settings: str, repository: str, revision: str) -> str:
    config = parse_stage_config("prepare", settings)
    with chdir_to_volume(), TemporaryDirectory() as fetched:
        if repository:
            fetch_data(config, repository, revision, Path(fetched))
            return _create_snapshot("prepare", config, cwd=Path(fetched))
        # A new volume is empty, and a first run should still work.
        built_in = config.data == PrepareConfig().data and not config.data.exists()
        return _create_snapshot("prepare", config, cwd=get_project_root() if built_in else Path())


def snapshot_start(settings: str) -> str:
    with chdir_to_volume():
        return _create_snapshot("start", parse_stage_config("start", settings), cwd=Path())


def compute_fingerprints(**settings: str) -> tuple[str, ...]:
    """Fingerprint each stage's code and settings. Kubeflow's cache already covers its inputs."""
    sections = {name: parse_stage_config(name, text) for name, text in settings.items()}
    with chdir_to_volume():
        return tuple(compute_fingerprint(sections.get(s.name), module=s.module) for s in STAGES)


def publish_snapshot(snapshot: str, output: Artifact) -> None:
    with chdir_to_volume():
        shutil.copytree(snapshot, output.path, dirs_exist_ok=True)


def log_metrics(stage_output: Artifact, metrics: Artifact) -> None:
    """Show a stage's metrics.json in the Kubeflow UI, which takes only a flat list of numbers."""
    # Without a file of its own, the local cache takes the artifact for lost and reruns the task.
    metrics_path = Path(shutil.copyfile(Path(stage_output.path, "metrics.json"), metrics.path))
    values = flatten_config(json.loads(metrics_path.read_bytes()))
    metrics.metadata.update({k: v for k, v in values.items() if isinstance(v, int | float)})


def publish_report(stage_output: Artifact, report: Artifact) -> None:
    shutil.copyfile(Path(stage_output.path, "report.html"), report.path)


@contextmanager
def chdir_to_volume() -> Iterator[None]:
    with chdir(os.environ.get(VOLUME_VARIABLE, ".")):
        yield


def _build_stage_arguments(arguments: Mapping[str, Artifact | int]) -> dict[str, Any]:
    stage_arguments: dict[str, Any] = {
        key: value if isinstance(value, int) else Path(value.path)
        for key, value in arguments.items()
    }
    stage_arguments["output_directory"] = stage_arguments.pop("out")  # The artifact's name.
    stage_arguments["output_directory"].mkdir(parents=True, exist_ok=True)
    return stage_arguments


def _create_snapshot(name: str, config: Any, cwd: Path) -> str:
    """Run a stage that reads the user's files, into a content-addressed directory."""
    snapshots = SCRATCH_DIRECTORY / "snapshots"
    snapshots.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=snapshots) as temporary_directory:
        output_directory = Path(temporary_directory, "out").resolve()
        output_directory.mkdir()
        with chdir(cwd):
            resolve_stage_function(STAGES_BY_NAME[name])(config, output_directory=output_directory)
        snapshot = snapshots / f"{name}-{hash_directory(output_directory)}"
        try:
            output_directory.rename(snapshot)
        except OSError:
            if not snapshot.is_dir():  # otherwise an earlier run left the same content
                raise
    return str(snapshot)
