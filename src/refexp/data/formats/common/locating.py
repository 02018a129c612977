"""Resolves an annotation's image name, stale path or URL to a local file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize
from urllib.parse import parse_qs, unquote, urlsplit

from refexp.data.formats.common.values import normalize_image_path
from refexp.data.formats.common.walking import is_image_file
from refexp.data.problems import Problem
from refexp.errors import InputError

_URL_PREFIX = re.compile(r"\w{2,}://|/data/(local-files|upload)/")
_EXTERNAL_PATH = re.compile(r"/|\.\./|~/|[A-Za-z]:/")
_UPLOAD_DIRECTORY = re.compile(r"(^|/)(upload(/\d+)?|images/\d+)$")  # as in Label Studio
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def get_default_image_directories(path: Path) -> list[Path]:
    """Return the directories in which tools store the images of the annotation file `path`."""
    return [path.parent, path.parent / "images", path.parent / ".." / "images"]


def get_image_directories(
    entry: dict[str, Any], path: Path, defaults: Sequence[Path]
) -> Sequence[Path]:
    """Return `defaults`, preceded by the `image_folder` that `refexp label` writes in `entry`."""
    return [path.parent / entry["image_folder"], *defaults] if "image_folder" in entry else defaults


class ImageLocator:
    """Resolves the image references of annotation files. It never downloads."""

    def __init__(self, image_root: Path | None, problems: list[Problem]) -> None:
        self._image_root, self._problems = image_root, problems  # prepare.images
        self._uploads: dict[Path, dict[str, list[str]]] = {}
        self._listings: dict[Path, dict[str, list[Path]]] = {}  # directory -> images by folded stem
        self.begin_source()

    def begin_source(self) -> None:
        """Forget the references of the previous annotation file."""
        self._references: dict[Path, tuple[str, bool]] = {}  # file -> (reference, is_exact)
        self._stale_prefixes: dict[Path, str] = {}  # directory -> the prefix it replaces

    def locate(
        self, reference: str, directories: Sequence[Path], origin: str, subset: str = ""
    ) -> tuple[str, Path]:
        """Return the image's name and its path, or the expected path if the file is missing.

        Subdirectories named `subset` are searched before `directories`.
        """
        directories = [self._image_root] if self._image_root else directories
        if subset:
            subdirectories = [directory / subset for directory in directories]
            directories = [*filter(Path.is_dir, subdirectories), *directories]
        path = normalize_image_path(reference)
        # macOS stores file names in NFD, and other systems usually in NFC.
        names = dict.fromkeys([path, normalize("NFC", path), normalize("NFD", path)])
        match = next(
            ((n, image) for n in names for f in directories if (image := f / n).is_file()), None
        )
        if match is None:
            path, min_parts = _parse_reference(reference.strip())
            match = (
                self._match_suffix(path, min_parts, directories, origin)
                or self._match_upload(path, directories)
                or self._match_stem(path, directories)
            )
        if match is None:
            return path, directories[0] / path
        is_exact = match[0] in names
        other_path, is_other_exact = self._references.setdefault(match[1], (path, is_exact))
        if other_path != path and not (is_exact and is_other_exact):
            raise InputError(
                f"{path} and {other_path} both lead to {match[1]}. "
                "Keep the images under the names and directories that the file gives them"
            )
        return match

    def locate_for_annotation(
        self, file: Path, root: Path, reference: str, directories: Sequence[Path], origin: str
    ) -> tuple[str, Path]:
        """Like `locate`, for the per-image annotation `file`, which lies under `root`.

        `reference` wins, unless it is missing or has its own annotation file, as after renaming
        files in bulk. Then the image with the stem of `file` is used.
        """
        directories = [self._image_root] if self._image_root else directories
        stem = file.relative_to(root).with_suffix("")
        name = Path(normalize_image_path(reference if reference.strip() else f"{stem.name}.jpg"))
        by_name = next(
            (
                ((stem.parent / name).as_posix(), image)
                for directory in directories
                if (image := directory / stem.parent / name).is_file() and is_image_file(image)
            ),
            None,
        )
        if by_name and name.stem == stem.name and reference.strip():
            return by_name
        by_stem = self._match_stem(stem.as_posix(), directories, has_suffix=False)
        if by_name and by_stem:
            has_own_file = file.with_stem(name.stem).exists()
            match = by_stem if has_own_file else by_name
            message = f"the file names {by_name[0]}, but is named like {by_stem[0]}"
            hint = f"{match[0]} is used; correct the name if that is wrong"
            self._problems.append(Problem(origin, message, hint, "warning"))
            return match
        return by_name or by_stem or self.locate(name.as_posix(), directories, origin)

    def _match_stem(
        self, name: str, directories: Sequence[Path], *, has_suffix: bool = True
    ) -> tuple[str, Path] | None:
        """Match `name` in another letter case, or without its suffix, as CVAT names frames."""
        path = Path(name)
        has_suffix &= is_image_file(path)
        stem = path.stem if has_suffix else path.name
        for directory in directories:
            images = self._list_images(directory / path.parent).get(_fold_case(stem), [])
            if has_suffix:
                images = [image for image in images if image.suffix.lower() == path.suffix.lower()]
            images = [image for image in images if image.stem == stem] or images
            if len(images) > 1:
                names = [image.name for image in images]
                raise InputError(f"{name} may be any of {names}. Give the image's full file name")
            if images:
                return path.with_name(images[0].name).as_posix(), images[0]
        return None

    def _list_images(self, directory: Path) -> dict[str, list[Path]]:
        if directory not in self._listings:
            self._listings[directory] = defaultdict(list)
            for image in filter(is_image_file, sorted(directory.glob("*"))):
                self._listings[directory][_fold_case(image.stem)].append(image)
        return self._listings[directory]

    def _match_suffix(
        self, path: str, min_parts: int | None, directories: Sequence[Path], origin: str
    ) -> tuple[str, Path] | None:
        """Return the longest suffix of `path` that is a local file, if the match is unambiguous."""
        parts = path.strip("/").split("/")
        for start in range(len(parts)):
            prefix, name = "/".join(parts[:start]), "/".join(parts[start:])
            for directory in (
                directory for directory in directories if (directory / name).is_file()
            ):
                if (
                    not start
                    or parts[start - 1] == directory.resolve().name
                    or _UPLOAD_DIRECTORY.search(prefix)
                ):
                    return name, directory / name
                # day2/a.jpg must not match a.jpg if day2 exists or day1 was already mapped here.
                is_plausible = min_parts is not None and len(parts) - start >= min_parts
                prefix_exists = parts[start - 1] != ".." and (directory / parts[start - 1]).is_dir()
                if not prefix_exists and (
                    self._image_root
                    or (is_plausible and self._stale_prefixes.get(directory, prefix) == prefix)
                ):
                    if directory not in self._stale_prefixes:
                        message = f"there is no directory {prefix}, so {directory} is taken for it"
                        self._problems.append(Problem(origin, message, severity="warning"))
                    self._stale_prefixes[directory] = prefix
                    return name, directory / name
        return None

    def _match_upload(self, path: str, directories: Sequence[Path]) -> tuple[str, Path] | None:
        """Label Studio stores `my photo (1).jpg` as `1a2b3c4d-my_photo_1.jpg`."""
        prefix, _, stored_name = path.rpartition("/")
        if not _UPLOAD_DIRECTORY.search(prefix):
            return None
        for directory in filter(Path.is_dir, directories):
            if directory not in self._uploads:
                self._uploads[directory] = defaultdict(list)
                for file in sorted(directory.iterdir()):
                    sanitized_name = re.sub(r"[^-\w.]", "", file.name.strip().replace(" ", "_"))
                    self._uploads[directory][sanitized_name].append(file.name)
            names = self._uploads[directory].get(_UPLOAD_PREFIX.sub("", stored_name), [])
            if len(names) > 1:
                raise InputError(
                    f"{stored_name} may be any of {names}. Give the right one that name"
                )
            if names:
                return names[0], directory / names[0]
        return None


def _fold_case(name: str) -> str:
    return normalize("NFC", name).casefold()


def _parse_reference(reference: str) -> tuple[str, int | None]:
    """Return the path in `reference`, and the minimum part count of a matching suffix."""
    if not _URL_PREFIX.match(reference):
        path = normalize_image_path(reference)
        return path, 1 if _EXTERNAL_PATH.match(path) else None
    url = urlsplit(reference)
    if local_file := parse_qs(url.query).get("d"):  # relative to an unknown root
        return normalize_image_path(local_file[0]), 2
    return normalize_image_path(unquote(url.path)).lstrip("/"), 1
