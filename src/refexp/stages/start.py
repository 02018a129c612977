"""The `start` stage: copy the model that training starts from, if there is one."""

import shutil
from pathlib import Path

from refexp.checkpoint.bundle import STARTER, Bundle
from refexp.config.vision import StartConfig
from refexp.files import write_json


def copy_start(config: StartConfig, *, output_directory: Path) -> None:
    bundle = None
    if config.model != "scratch":
        bundle = Bundle.open(STARTER if config.model == "starter" else Path(config.model))
    shutil.rmtree(output_directory / "bundle", ignore_errors=True)
    if bundle:
        bundle.copy_to(output_directory / "bundle")
    write_json(output_directory / "metrics.json", {"model": bundle.id if bundle else "scratch"})


def get_parent_directory(start: Path) -> Path | None:
    """Return the starting model's bundle in `start`, or None when training from scratch."""
    return start / "bundle" if (start / "bundle").is_dir() else None
