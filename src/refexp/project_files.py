"""Locate the top-level files: dvc.yaml, components/, model_handlers/, k8s/ and the rest."""

from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parent
VERSION_FILE = "refexp-version.txt"  # in a project from `refexp init`


def get_project_root() -> Path:
    """Return the wheel's copy of the top-level files, or the checkout's root."""
    packaged_directory = PACKAGE_DIRECTORY / "project"
    return packaged_directory if packaged_directory.is_dir() else PACKAGE_DIRECTORY.parent.parent
