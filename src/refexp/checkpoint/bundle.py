"""A trained model as a directory of checksummed safetensors and JSON files, with no code."""

import hashlib
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from refexp.checkpoint.manifest import (
    FORMAT_VERSION,
    HISTORY,
    MANIFEST,
    FileName,
    History,
    Manifest,
)
from refexp.checkpoint.migration import MIGRATIONS, migrate_bundle
from refexp.config.vision import Pretrained
from refexp.errors import InputError
from refexp.files import hash_file
from refexp.modeling.detectors.sources import SOURCES, OpenSource
from refexp.modeling.mil.network import ContextModel
from refexp.modeling.pretrained import TOKENIZER, WEIGHTS, get_offline_name, locate_model
from refexp.modeling.regions.network import RegionModel
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.text import vocabulary

STARTER = Path(__file__).parent.parent / "starter"
# The reward model is optional: only training reads it.
_REQUIRED = (*vocabulary.FILES, RegionModel.file, SpeakerListener.file, ContextModel.file, HISTORY)


class _FormatVersion(BaseModel):
    format_version: int


class _FileList(BaseModel):
    checksums: dict[FileName, str]


@dataclass(frozen=True)
class Bundle:
    directory: Path  # holds the current format: a temporary copy if the bundle was migrated
    id: str  # the hash of that directory's manifest, whose checksums cover the other files
    manifest: Manifest
    source_directory: Path | None = None  # the directory that was opened
    source_filenames: tuple[str, ...] = ()  # the bundle's files there

    @classmethod
    def open(cls, directory: Path) -> Self:
        """Verify the checksum of every file in `directory`, and migrate an earlier format."""
        if not (directory / MANIFEST).is_file():
            nested = directory / "bundle"
            hint = f"; did you mean {nested}?" if nested.is_dir() else ""
            raise InputError(f"{directory} is not a model bundle: it has no {MANIFEST}{hint}")
        try:
            return cls._read(directory)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            reason = f"has a bad {field}" if field else "cannot be read"
            raise _make_damage_error(directory, f"{MANIFEST} {reason}") from None

    @classmethod
    def _read(cls, source_directory: Path) -> Self:
        text = (source_directory / MANIFEST).read_bytes()
        version = _FormatVersion.model_validate_json(text).format_version
        if version != FORMAT_VERSION and version not in MIGRATIONS:
            raise InputError(
                f"the bundle {source_directory} has format version {version}, and this refexp "
                f"reads versions up to {FORMAT_VERSION}; upgrade refexp"
            )
        checksums = _FileList.model_validate_json(text).checksums
        _verify_checksums(source_directory, checksums)
        directory = source_directory
        if version != FORMAT_VERSION:
            try:
                directory = migrate_bundle(source_directory, text)
            except (KeyError, TypeError, SafetensorError) as error:
                reason = f"it does not follow format {version} ({error!r})"
                raise _make_damage_error(source_directory, reason) from error
            text = (directory / MANIFEST).read_bytes()
        manifest = Manifest.model_validate_json(text)
        if missing := [name for name in _REQUIRED if name not in manifest.checksums]:
            raise _make_damage_error(source_directory, f"{missing[0]} is not in {MANIFEST}")
        bundle_id = hashlib.sha256(text).hexdigest()[:12]
        return cls(
            directory, bundle_id, manifest, source_directory.absolute(), (*checksums, MANIFEST)
        )

    def get_pretrained_files(
        self, candidates: str | None = None
    ) -> dict[Pretrained, tuple[str, ...]]:
        """Return the files of each pretrained network that inference needs.

        `candidates` overrides the manifest's candidate source, as in `refexp.load`.
        """
        spec, source = self.manifest.features, SOURCES.get(candidates or self.manifest.candidates)
        required_files: dict[Pretrained, tuple[str, ...]] = {spec.backbone: WEIGHTS}
        if text_tower := vocabulary.Vocabulary.open(self.directory).text_tower:
            required_files[text_tower] = (*WEIGHTS, TOKENIZER)
        if encoder := self.manifest.parser_encoder:  # given boxes need the open detector too
            required_files |= OpenSource.pretrained(spec) | {encoder: (*WEIGHTS, TOKENIZER)}
        return required_files | (source.pretrained(spec) if source else {})

    def get_served_files(self, candidates: str | None = None) -> dict[Pretrained, tuple[str, ...]]:
        """Return the result of `get_pretrained_files` plus SAM, which predicts masks."""
        return self.get_pretrained_files(candidates) | {self.manifest.segmenter.model: WEIGHTS}

    def read_history(self) -> History:
        return History.model_validate_json((self.directory / HISTORY).read_bytes())

    def copy_to(self, directory: Path) -> None:
        """Write the bundle to `directory`, in the current format and with the same id."""
        directory.mkdir(parents=True, exist_ok=True)
        for name in (*self.manifest.checksums, MANIFEST):
            shutil.copyfile(self.directory / name, directory / name)


def resolve_pretrained_files(
    required_files: Iterable[tuple[Pretrained, tuple[str, ...]]],
) -> dict[Path, Path]:
    """Map each file's path under `REFEXP_MODELS` to its local path, downloading missing files."""
    paths: dict[Path, Path] = {}
    for model, files in required_files:
        directory = locate_model(model, files)
        for file in files:
            source = (directory / file).resolve()
            if paths.setdefault(Path(get_offline_name(model), file), source) != source:
                raise InputError(
                    f"two different pretrained models are both called {get_offline_name(model)}"
                )
    return paths


def _verify_checksums(directory: Path, checksums: dict[str, str]) -> None:
    for name, checksum in checksums.items():
        if not (directory / name).is_file():
            raise _make_damage_error(directory, f"{name} is missing")
        if hash_file(directory / name) != checksum:
            raise _make_damage_error(directory, f"{name} fails its checksum")


def _make_damage_error(directory: Path, reason: str) -> InputError:
    return InputError(f"the bundle {directory} is damaged: {reason}")
