"""Getting a dataset from a git repository and its DVC remote."""

from pathlib import Path

from refexp.config.data import PrepareConfig
from refexp.errors import InputError


def fetch_data(config: PrepareConfig, repository: str, revision: str, directory: Path) -> None:
    """Download `config.data` and `config.images` to the same relative paths under `directory`."""
    from dvc.api import DVCFileSystem
    from dvc.exceptions import DvcException

    for path in filter(None, (config.images, config.data)):
        if path.is_absolute() or ".." in path.parts:
            raise InputError(f"{path} must be a path inside {repository}")
        if (directory / path).exists():  # The annotations are inside the image directory.
            continue
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        try:
            files = DVCFileSystem(repository, rev=revision or None, skip_instance_cache=True)
            # With the slashes, a directory's content goes into the target even if that exists.
            slash = "/" if files.isdir(path.as_posix()) else ""
            files.get(f"{path.as_posix()}{slash}", f"{directory / path}{slash}", recursive=True)
        except (DvcException, FileNotFoundError) as error:
            raise InputError(
                f"cannot get {path} from {repository} at {revision or 'its default branch'}: "
                f"{error}"
            ) from error
