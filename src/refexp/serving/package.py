"""A package: a directory from which TorchServe starts both endpoints with no network.

package.json    the release's name, and the settings
NOTICE          the terms of the starter and of the pretrained networks
bundle/         the trained model
models/         the pretrained networks that it needs, once for both endpoints
store/          TorchServe's model store: one unzipped archive an endpoint
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field, ValidationError

from refexp.config.base import BaseConfig
from refexp.config.serving import PackageConfig
from refexp.errors import InputError
from refexp.project_files import PACKAGE_DIRECTORY

PACKAGE_FORMAT = 2  # Incremented when the interface of the handlers in store/ changes.
MANIFEST_FILENAME = "package.json"
BUNDLE_DIRECTORY, MODELS_DIRECTORY, STORE_DIRECTORY = "bundle", "models", "store"
NOTICE_PATH = PACKAGE_DIRECTORY / "NOTICE"  # Accompanies every copy of the pretrained networks.

# Copies or links (source, target). The target does not exist yet.
CopyFunction = Callable[[Path, Path], object]


class PackageManifest(BaseConfig):
    format: int = 1
    bundle: str  # its id
    # The bundle's id, then a hash of the handlers and settings. Used as a directory name.
    release: str = Field(pattern=r"^[0-9a-f]+-[0-9a-f]+$")
    settings: PackageConfig


@dataclass(frozen=True)
class Package:
    directory: Path
    manifest: PackageManifest

    @classmethod
    def open(cls, directory: Path) -> Self:
        try:
            return cls(
                directory,
                PackageManifest.model_validate_json((directory / MANIFEST_FILENAME).read_bytes()),
            )
        except OSError, ValidationError:
            raise InputError(
                f"{directory} is not a package: its {MANIFEST_FILENAME} is missing or damaged"
            ) from None

    @classmethod
    def from_archive(cls, archive: Path) -> Self:
        """Open the package that contains `archive`, which may be a symlink."""
        return cls.open(archive.resolve().parent.parent)

    @property
    def settings(self) -> PackageConfig:
        return self.manifest.settings

    @property
    def bundle(self) -> Path:
        return self.directory / BUNDLE_DIRECTORY

    @property
    def models(self) -> Path:
        return self.directory / MODELS_DIRECTORY

    def copy_tree(self, directory: Path, copy_function: CopyFunction) -> None:
        """Recreate the package under `directory`, calling `copy_function` for each file."""
        for path in self.directory.rglob("*"):
            if path.is_file():
                target = directory / path.relative_to(self.directory)
                target.parent.mkdir(parents=True, exist_ok=True)
                copy_function(path, target)


def create_symlink(source: Path, target: Path) -> None:
    target.symlink_to(source.resolve())
