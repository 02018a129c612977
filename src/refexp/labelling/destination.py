"""Atomic output writing that never overwrites the input or an edited output."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from refexp.data.dataset import MANIFEST
from refexp.data.formats.common import Format, is_temporary_image
from refexp.data.formats.common.output import FormatFeature, LabeledDataset
from refexp.data.formats.common.walking import is_image_file
from refexp.data.formats.registry import FORMATS
from refexp.errors import InputError
from refexp.files import acquire_lock, write_atomically
from refexp.labelling.checksum import has_valid_checksum, write_checksum
from refexp.records import Record


class Destination:
    def __init__(
        self,
        output_path: Path,
        data: Path,
        format: str | None,
        overwrite: bool,
        masks: bool = False,
    ) -> None:
        """Raise InputError if `output_path` must not be written."""
        self.output_path = (
            output_path if output_path.name not in ("", "..") else output_path.resolve()
        )
        self.format = _choose_format(self.output_path, format)
        if masks and FormatFeature.MASKS not in self.format.supported_features:
            supported = " or ".join(
                name
                for name, entry in FORMATS.items()
                if FormatFeature.MASKS in entry.supported_features
            )
            raise InputError(f"the {self.format.name} format cannot hold masks; choose {supported}")
        self.is_directory = "" in self.format.output_suffixes
        self.base_directory = self.output_path if self.is_directory else self.output_path.parent
        self.image_directory = self.output_path.with_name(f"{self.output_path.stem}-images")
        self._data, self._overwrite = data, overwrite
        self._check_writable()

    @contextmanager
    def lock_output(self) -> Iterator[None]:
        """Hold an exclusive lock on the output."""
        lock = self._get_sidecar_path("lock")
        with acquire_lock(lock, self.output_path):
            try:
                yield
            finally:
                lock.unlink(missing_ok=True)

    def check_input_images(self, images: Sequence[Path]) -> None:
        """Raise InputError if replacing the output directory would delete any of `images`."""
        if not self.output_path.is_dir():
            return
        directory = self.output_path.resolve()
        if any(image.resolve().is_relative_to(directory) for image in images):
            raise InputError(
                f"{self.output_path} contains the input's images; choose another --out"
            )

    def write(self, labels: LabeledDataset) -> None:
        assert self.format.write
        staging = self._get_sidecar_path("partial")
        shutil.rmtree(staging, ignore_errors=True)  # Left by a killed run.
        staging.mkdir()
        try:
            written = staging / self.output_path.name
            self.format.write(labels, written)
            write_checksum(written, labels.attribution)
            self._check_writable()  # The previous output may have been edited during a long run.
            if self.output_path.is_dir():
                # Move the old entries out first, so that versions never mix.
                previous = Path(tempfile.mkdtemp(dir=staging))
                for entry in list(self.output_path.iterdir()):
                    entry.replace(previous / entry.name)
                for name in self.format.output_files:
                    (written / name).replace(self.output_path / name)
            else:
                written.replace(self.output_path)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def resolve_image_path(self, record: Record, image: Path) -> tuple[str, str]:
        """Return the image's name, and its root directory relative to `base_directory`.

        The image is copied next to the output if no file has that name (as with parquet), or if
        its path is not valid UTF-8, which text formats cannot store.
        """
        name = Path(record.id)
        for path in () if is_temporary_image(image) else (image, image.resolve()):
            if path.parts[-len(name.parts) :] == name.parts:
                directory = self._get_relative_path(Path(*path.parts[: -len(name.parts)]))
                if _is_utf8(directory + record.id):
                    return name.as_posix(), directory
        if name.is_absolute() or ".." in name.parts:
            name = Path(*(part for part in name.parts if part not in (name.anchor, "..")))
        if not _is_utf8(str(name)):
            name = Path(quote(os.fsencode(name.as_posix())))
        self._copy_image(image, self.image_directory / name)
        return name.as_posix(), self._get_relative_path(self.image_directory)

    def _copy_image(self, image: Path, copy: Path) -> None:
        if copy.exists() and filecmp.cmp(image, copy, shallow=False):
            return
        if copy.exists() and not (self._overwrite or self.output_path.exists()):
            raise InputError(f"{copy} exists; choose another --out, or pass --overwrite")
        with write_atomically(copy) as temporary_path:
            shutil.copyfile(image, temporary_path)

    def _get_relative_path(self, directory: Path) -> str:
        return Path(os.path.relpath(directory.resolve(), self.base_directory.resolve())).as_posix()

    def _get_sidecar_path(self, suffix: str) -> Path:
        return self.output_path.with_name(f".{self.output_path.name}.{suffix}")

    def _check_writable(self) -> None:
        output_path, data = self.output_path, self._data
        is_input = output_path.exists() and data.exists() and output_path.samefile(data)
        is_inside_input = data.is_dir() and output_path.resolve().is_relative_to(data.resolve())
        contains_input = output_path.is_dir() and data.resolve().is_relative_to(
            output_path.resolve()
        )
        if (
            is_input
            or (self.is_directory and contains_input)
            or (is_inside_input and (self.is_directory or (data / MANIFEST).exists()))
        ):
            raise InputError(
                f"{output_path} would overwrite or alter the input; choose another path"
            )
        if is_image_file(output_path) or output_path.suffix.lower() == ".parquet":
            raise InputError(
                f"{output_path} is named like an input; choose a name such as labels.csv"
            )
        if not output_path.exists():
            return
        if output_path.is_dir() and not self.is_directory:
            raise InputError(
                f"{output_path} is a directory, and the {self.format.name} format is one file"
            )
        file_names = (
            {path.name for path in output_path.iterdir()}
            if output_path.is_dir()
            else {output_path.name}
        )
        if self.is_directory and not (
            output_path.is_dir() and file_names <= set(self.format.output_files)
        ):
            raise InputError(
                f"{output_path} holds other files; {self.format.name} needs a new directory"
            )
        if (
            not file_names
            or (output_path.is_file() and not output_path.stat().st_size)
            or has_valid_checksum(output_path)
        ):
            return
        if is_inside_input:
            raise InputError(
                f"{output_path} would overwrite part of the input; choose another path"
            )
        if not self._overwrite:
            raise InputError(
                f"{output_path} exists, and is not an untouched output of refexp label; "
                "choose another name, or pass --overwrite to replace it"
            )


def _is_utf8(path: str) -> bool:
    return path.encode(errors="ignore").decode() == path


def _choose_format(output_path: Path, name: str | None) -> Format:
    writers = {name: format for name, format in FORMATS.items() if format.write}
    matching = [f for f in writers.values() if output_path.suffix.lower() in f.output_suffixes]
    if name is None and matching:
        return min(
            matching, key=lambda format: format.output_suffixes.index(output_path.suffix.lower())
        )
    if name not in writers:
        cause = f"the format {name!r} is unknown" if name else f"{output_path} implies no format"
        raise InputError(f"{cause}; choose one of {', '.join(writers)}")
    format = writers[name]
    if format not in matching and "" not in format.output_suffixes:
        raise InputError(
            f"{output_path} should end in {' or '.join(format.output_suffixes)} to hold {name}"
        )
    return format
