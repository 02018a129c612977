"""Recursive directory traversal."""

from collections.abc import Callable, Iterator
from pathlib import Path

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".avif", ".ppm", ".pgm", ".jp2", ".heic", ".heif"),
)


def is_image_file(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def walk_files(
    root: Path, should_enter: Callable[[Path], bool] = lambda directory: True
) -> Iterator[Path]:
    """Yield the files under `root`, following symlinks and skipping hidden files.

    Each directory is visited once, if `should_enter` accepts it; `images` is visited last.
    """
    resolved_root = root.resolve()
    visited = {resolved_root, *resolved_root.parents}

    def iter_files(directory: Path) -> Iterator[Path]:
        directories = []
        for path in sorted(directory.iterdir()):
            if path.name.startswith(".") or path.name == "__MACOSX":
                continue
            if path.is_dir():
                directories.append(path)
            else:
                yield path
        for path in sorted(
            directories, key=lambda path: (path.name == "images", path.is_symlink())
        ):
            if (resolved := path.resolve()) not in visited and should_enter(path):
                visited.add(resolved)
                yield from iter_files(path)

    return iter_files(root)
