"""The runs as one DVC pipeline, in which a stage that several runs share is run once."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from refexp.config import Config
from refexp.errors import InputError
from refexp.files import acquire_lock, write_json
from refexp.fingerprint import compute_fingerprint
from refexp.stages.registry import Stage, get_stages_through

_MARKER_FILE = ".refexp-experiments"


def write_pipeline(runs: Mapping[str, Config], output_directory: Path) -> dict[str, Path]:
    """Write a DVC project in `output_directory`. Return each run's evaluation directory."""
    stages = {stage.name: _build_foreach_stage(stage) for stage in get_stages_through("evaluate")}
    evaluations = {}
    for name, config in runs.items():
        output_paths: dict[str, str] = {}  # output name -> path, for this run
        for stage in get_stages_through("evaluate"):
            stage_config = stage.get_config(config)
            settings = {stage.name: stage_config.model_dump(mode="json")} if stage_config else {}
            inputs = {output: output_paths[output] for output in (*stage.inputs, *stage.after)}
            # Content-addressed, so the directory stays valid when the list of runs changes.
            key = compute_fingerprint(stage_config, *inputs.values(), module=stage.module)
            root = f"stages/{stage.name}-{key[:8]}"
            write_json(output_directory / root / "params.json", settings)
            stages[stage.name]["foreach"][key[:8]] = {"root": root, **inputs}
            output_paths[stage.output] = f"{root}/{stage.output}"
        evaluations[name] = output_directory / output_paths["evaluation"]
        write_json(output_directory / "runs" / f"{name}.json", output_paths)
    YAML().dump({"stages": stages}, output_directory / "dvc.yaml")
    return evaluations


def run_pipeline(output_directory: Path, features: Path) -> None:
    """Run `dvc repro`. Stages run in the current directory, as settings may hold relative paths."""
    from dvc.repo import Repo

    if not (output_directory / ".dvc").exists():
        Repo.init(str(output_directory), no_scm=True).close()
    environment = {"REFEXP_PYTHON": sys.executable, "REFEXP_WORKING_DIRECTORY": str(Path.cwd())}
    environment |= {
        "REFEXP_ROOT": str(output_directory.resolve()),
        "DVC_NO_ANALYTICS": "1",
    }
    environment["REFEXP_FEATURES"] = str(features.resolve())
    command = [sys.executable, "-m", "dvc", "repro"]
    if subprocess.run(command, cwd=output_directory, env=os.environ | environment).returncode:
        raise InputError("a stage stopped, for the reason above. Run the command again to resume")


def _build_foreach_stage(stage: Stage) -> dict[str, Any]:
    root = "${item.root}"
    inputs = "".join(f' --input "{name}=$REFEXP_ROOT/${{item.{name}}}"' for name in stage.inputs)
    if stage.name == "features":
        inputs += ' --shared "$REFEXP_FEATURES"'
    command = (
        f'cd "$REFEXP_WORKING_DIRECTORY" && "$REFEXP_PYTHON" -m refexp stage {stage.name} '
        f'--root "$REFEXP_ROOT/{root}" --params "$REFEXP_ROOT/{root}/params.json"{inputs}'
    )
    dependencies = [f"${{item.{name}}}" for name in (*stage.inputs, *stage.after)]
    step = {
        "cmd": command,
        "deps": dependencies,
        "outs": [
            {f"{root}/{stage.output}": {"cache": False, "persist": stage.has_external_inputs}}
        ],
        "always_changed": stage.has_external_inputs,
    }
    return {"foreach": {}, "do": step}


@contextmanager
def lock_output_directory(output_directory: Path) -> Iterator[None]:
    """Lock `output_directory`. Raise InputError if it is locked or holds unrelated files."""
    if not (output_directory / _MARKER_FILE).exists() and (
        output_directory.is_file() or any(output_directory.glob("*"))
    ):
        raise InputError(
            f"{output_directory} was not written by `refexp reproduce`, which would overwrite it. "
            "Choose another output directory"
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / _MARKER_FILE).touch()
    with acquire_lock(output_directory / ".lock", output_directory):
        yield
