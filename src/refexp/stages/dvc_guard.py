"""Under DVC, check that each external path that a stage reads is among its deps."""

import os
from pathlib import Path

from refexp.config import Config
from refexp.data.formats.common import is_temporary_image
from refexp.data.reading import read_without_splitting
from refexp.errors import InputError
from refexp.stages.code import check_version


def check_dependencies(name: str, config: Config) -> None:
    check_version()
    if name == "prepare":
        records = read_without_splitting(config.prepare)[0].records
        images = [record.image for record in records if record.image]
        _check_tracked(name, {image.parent for image in images if not is_temporary_image(image)})
    elif name == "start" and config.start.model not in ("starter", "scratch"):
        _check_tracked(name, {Path(config.start.model)})
    elif name == "classes" and config.classes.names:
        _check_tracked(name, {config.classes.names})
    elif name == "parser" and config.parser.retrain and config.parser.nouns:
        _check_tracked(name, {config.parser.nouns})
    elif name == "package" and config.package.handlers:
        _check_tracked(name, {config.package.handlers})


def _check_tracked(name: str, paths: set[Path]) -> None:
    from dvc.repo import Repo

    with Repo() as repo:
        dependencies = [Path(dep.fs_path).resolve() for dep in repo.stage.get_target(name).deps]
    # Resolved, because DVC does not follow a symlinked directory within a dependency.
    resolved_paths = {path.resolve() for path in paths if path.exists()}
    untracked_paths = [
        resolved_path
        for resolved_path in resolved_paths
        if not any(map(resolved_path.is_relative_to, dependencies))
    ]
    if not untracked_paths:
        return
    directory = Path(os.path.commonpath(untracked_paths))
    if Path.cwd().is_relative_to(directory):
        hint = f"Move what it reads into a directory of its own, and add that to the deps of {name}"
    else:
        display_path = (
            directory.relative_to(Path.cwd()) if directory.is_relative_to(Path.cwd()) else directory
        )
        hint = f"Add {display_path} to the deps of {name}"
    raise InputError(
        f"{name} reads {directory}, and DVC would not notice if that changed. {hint} in dvc.yaml"
    )
