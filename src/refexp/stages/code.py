"""DVC's first step: write a digest of each stage's code and untracked inputs, as its dependency."""

from importlib.metadata import version
from pathlib import Path

from refexp.config import Config
from refexp.errors import InputError
from refexp.files import hash_files, hash_strings
from refexp.fingerprint import compute_code_digest
from refexp.project_files import PACKAGE_DIRECTORY, VERSION_FILE
from refexp.stages.registry import STAGES
from refexp.stages.untracked_inputs import hash_untracked_inputs


def write_code_digests(config: Config, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for stage in STAGES:
        input_digests = hash_untracked_inputs(stage.get_config(config))
        digest = hash_strings(compute_code_digest(stage.module), *input_digests)
        (output_directory / stage.name).write_text(f"{digest}\n")


def get_installed_version() -> str:
    """Return the version with a digest of the package, since commits can share a version number."""
    # Exclude the wheel's copy of the top-level files, so a wheel and its checkout agree.
    excluded_names = {"__pycache__", "project"}
    files = [path for path in PACKAGE_DIRECTORY.rglob("*") if path.is_file()]
    source_files = [
        path
        for path in files
        if excluded_names.isdisjoint(path.relative_to(PACKAGE_DIRECTORY).parts)
    ]
    return f"{version('refexp')}+{hash_files(PACKAGE_DIRECTORY, source_files)[:8]}"


def check_version() -> None:
    """Raise InputError if the project's VERSION_FILE differs from the installed version."""
    version_path = Path(VERSION_FILE)
    if version_path.exists() and version_path.read_text().strip() != (
        installed := get_installed_version()
    ):
        raise InputError(
            f"this project is for refexp {version_path.read_text().strip()}, "
            f"but {installed} is installed. To bring it up to date: refexp init . --upgrade"
        )
