"""Run stages whose output directories share one root, with caching and locking."""

import gc
import json
import os
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from refexp.config import Config
from refexp.errors import InputError
from refexp.files import acquire_lock, hash_directory, write_json
from refexp.fingerprint import compute_code_digest, compute_fingerprint
from refexp.progress import console
from refexp.stages.registry import STAGES, Stage, get_stages_through

_WORK_DIRECTORY = ".work"
_CHAMPION_POINTER = f"{_WORK_DIRECTORY}/champion.json"


def resolve_stage_function(stage: Stage) -> Callable[..., Any]:
    return pkgutil.resolve_name(f"refexp.stages.{stage.function}")


def run_stage(stage: Stage, config: Config, root: Path, **input_overrides: Path) -> None:
    """Run one stage. `input_overrides` gives the inputs that are not under `root`."""
    if stage.name == "start":
        _check_start_model_location(config, root)
    with _lock_directories([stage], root):
        if os.environ.get("DVC_STAGE") == stage.name:  # DVC sets this for the command that it runs
            from refexp.stages.dvc_guard import check_dependencies

            check_dependencies(stage.name, config)
        _call_stage(stage, config, root, **input_overrides)


def run_all(config: Config, root: Path) -> None:
    """Run every stage through the gate, skipping those whose output is up to date."""
    stages = get_stages_through("gate")
    _check_start_model_location(config, root)
    _check_output_directories(stages, root)
    with _lock_directories(stages, root):
        for stage in stages:
            _get_stamp_path(root, stage).touch()
            compute_code_digest(stage.module)  # cache it before the source can change
        output_digests: dict[str, str] = {}
        for number, stage in enumerate(stages, start=1):
            inputs = [output_digests[name] for name in stage.inputs]
            key = compute_fingerprint(stage.get_config(config), *inputs, module=stage.module)
            heading = f"[{number}/{len(stages)}] {stage.name}"
            output_digests[stage.output] = _run_if_stale(stage, config, root, key, heading)
            gc.collect()  # networks have reference cycles, and would accumulate in memory


def get_champion_directory(root: Path) -> Path:
    """Return the `gate.champion` of the last run in `root`."""
    pointer_path = root / _CHAMPION_POINTER
    champion = (
        root / (json.loads(pointer_path.read_bytes()) if pointer_path.exists() else "champion")
    ).resolve()
    return champion.relative_to(Path.cwd()) if champion.is_relative_to(Path.cwd()) else champion


def _run_if_stale(stage: Stage, config: Config, root: Path, key: str, heading: str) -> str:
    """Run `stage` unless its stamp matches `key` and its output. Return the output's digest."""
    stamp_path, output_directory = _get_stamp_path(root, stage), root / stage.output
    # `key` does not cover external inputs, so a stage that has them always runs.
    if (
        not stage.has_external_inputs
        and stamp_path.read_text() == f"{key} {(output_digest := hash_directory(output_directory))}"
    ):
        console.print(f"{heading}: up to date")
        return output_digest
    console.print(heading)
    stamp_path.write_text("")
    _call_stage(stage, config, root)
    output_digest = hash_directory(output_directory)
    stamp_path.write_text(f"{key} {output_digest}")
    return output_digest


def _call_stage(stage: Stage, config: Config, root: Path, **input_overrides: Path) -> None:
    paths = {name: input_overrides.get(name, root / name) for name in stage.inputs}
    paths["output_directory"] = root / stage.output
    if stage.resumable:
        paths["work_directory"] = root / _WORK_DIRECTORY / stage.name
    paths["output_directory"].mkdir(parents=True, exist_ok=True)
    if stage.name == "gate":
        champion = os.path.relpath(config.gate.champion.resolve(), root.resolve())
        write_json(root / _CHAMPION_POINTER, champion)
    positional_arguments = [stage.get_config(config)] if stage.has_config else []
    resolve_stage_function(stage)(*positional_arguments, **paths)


def _get_stamp_path(root: Path, stage: Stage) -> Path:
    """Return the file that marks an output as ours and holds its input and output digests."""
    return root / _WORK_DIRECTORY / f"{stage.name}.stamp"


@contextmanager
def _lock_directories(stages: Sequence[Stage], root: Path) -> Iterator[None]:
    """Take read locks on the inputs of `stages`, and write locks on their outputs.

    A directory has one lock file for each stage that uses it. A reader takes its own and the writer
    takes them all, so stages that only share inputs can run concurrently.
    """
    names = [
        f"{directory}-{accessor.name}"
        for accessor in STAGES
        for directory in (accessor.output, *accessor.inputs)
        if accessor in stages or any(stage.output == directory for stage in stages)
    ]
    with ExitStack() as stack:
        for name in names:
            stack.enter_context(acquire_lock(root / _WORK_DIRECTORY / "locks" / name, root))
        yield


def _check_start_model_location(config: Config, root: Path) -> None:
    if config.start.model in ("starter", "scratch"):
        return
    model = Path(config.start.model).resolve()
    for directory in (
        root / name for name in (_WORK_DIRECTORY, *(stage.output for stage in STAGES))
    ):
        if model.is_relative_to(directory.resolve()):
            raise InputError(
                f"start.model lies in {directory}, which this run would overwrite. "
                "Start from the champion or from a copy, or choose another output directory"
            )


def _check_output_directories(stages: Sequence[Stage], root: Path) -> None:
    for stage in stages:
        directory = root / stage.output
        if (directory.is_file() or any(directory.glob("*"))) and not _get_stamp_path(
            root, stage
        ).exists():
            raise InputError(
                f"{directory} was not written by `refexp train`, which would overwrite it. "
                "Choose another output directory"
            )
