"""Splits that a dataset defines by listing its files, as in train.txt or VOC's ImageSets."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from refexp.data.formats.common.builder import DatasetBuilder
from refexp.data.formats.common.values import parse_directory_split, parse_path_split
from refexp.data.formats.common.walking import IMAGE_SUFFIXES
from refexp.data.problems import Problem

_LAYOUT_DIRECTORIES = {"images", "labels", "jpegimages", "annotations", "/", ".."}
_FILE_SUFFIXES = {*IMAGE_SUFFIXES, ".txt", ".xml", ".json"}
_LIST_DIRECTORIES = ("ImageSets/Main", "ImageSets", "ImageSets/Segmentation", ".")

type PathKey = tuple[str, ...]


def get_path_key(path: PurePosixPath | Path) -> PathKey:
    """Return a key that is equal for `images/day1/a.jpg` and `labels/day1/a.txt`."""
    directories = (name for name in path.parts[:-1] if name.lower() not in _LAYOUT_DIRECTORIES)
    stem = path.stem if path.suffix.lower() in _FILE_SUFFIXES else path.name
    return tuple(normalize("NFC", name) for name in (*directories, stem))


def find_split_lists(root: Path, paths: Iterable[Path]) -> list[tuple[str, Path]]:
    """Return (split, list file) pairs for the dataset in `root`, whose files are `paths`."""
    for name in _LIST_DIRECTORIES:
        lists = [
            ("train" if file.stem.lower() == "trainval" else parse_directory_split(file.stem), file)
            for file in sorted((root / name).glob("*.txt", case_sensitive=False))
        ]
        if lists := [(split, file) for split, file in lists if split]:
            # Beside the image test1.jpg, test1.txt is its label file.
            stems = {path.stem for path in paths} if name == "." else set()
            return [(split, file) for split, file in lists if file.stem not in stems]
    return []


class SplitLists:
    """Assigns the files of one dataset to the splits whose lists or directories include them."""

    def __init__(
        self, root: Path, names: Mapping[Path, Collection[Path]], builder: DatasetBuilder
    ) -> None:
        """`names` maps each file to the paths, relative to `root`, by which a list may name it."""
        self._root, self._names, self._builder = root, names, builder
        self._members: dict[str, set[Path]] = defaultdict(set)
        self._unmatched_train_list: str | None = None
        self._by_key: dict[PathKey, set[Path]] = defaultdict(set)
        self._by_suffix: dict[PathKey, set[Path]] = defaultdict(set)
        for path, aliases in names.items():
            for key in map(get_path_key, aliases):
                self._by_key[key].add(path)
                for start in range(len(key)):
                    self._by_suffix[key[start:]].add(path)

    def add_directory(self, split: str, directory: Path) -> None:
        """Add the files under `directory`, which is relative to `root`."""
        self._members[split].update(
            path
            for path, aliases in self._names.items()
            if any(alias.is_relative_to(directory) for alias in aliases)
        )

    def add_list(self, split: str, file: Path) -> None:
        origin = self._builder.format_path(file)
        lines = [line.strip() for line in self._builder.read_text(file).splitlines()]
        lines = [line.replace("\\", "/") for line in lines if line and not line.startswith("#")]
        # A line may continue with a label file, as in PaddleDetection, or a flag, as in VOC.
        matches = [
            self._match_line(line.strip('"'), file) or self._match_line(line.split()[0], file)
            for line in lines
        ]
        if not any(matches):  # the directories were renamed after the list was written
            matches = list(map(self._match_stem, lines))
        unmatched = []
        for line, paths in zip(lines, matches, strict=True):
            paths = {path for path in paths if path.name == PurePosixPath(line).name} or paths
            if len({(path.parent, path.stem) for path in paths}) > 1:
                first, second = map(self._builder.format_path, sorted(paths)[:2])
                message = f"{line!r} matches both {first} and {second}"
                self._builder.problems.append(Problem(origin, message, "Write its directory too"))
            unmatched += [] if paths else [line]
            self._members[split] |= paths
        if unmatched:
            message = f"{len(unmatched):,} of {len(lines):,} lines match no file"
            self._builder.add_warning(origin, f"{message}, such as {unmatched[0][:200]!r}")
            if split == "train":
                self._unmatched_train_list = origin

    def assign_splits(self, defaults: Mapping[Path, str]) -> dict[Path, str]:
        """Return the split of each file in `defaults`. Unlisted files are omitted and counted.

        `defaults` has the split that each file's directory implies. It applies only if no list
        defines that split.
        """
        train = self._members["train"]
        # Small datasets name their training images for every split.
        members = {
            split: paths
            for split, paths in self._members.items()
            if paths and (split == "train" or paths != train)
        }
        listed: dict[Path, str] = {}
        for split in sorted(members, key=lambda name: (name != "train", name != "val", name)):
            listed |= dict.fromkeys(members[split], split)
        splits = {}
        for path, default in defaults.items():
            if path in listed:
                splits[path] = listed[path]
            elif default not in members and (default or not train):
                splits[path] = default
            else:
                self._builder.dropped["images_that_no_split_lists"] += 1
                self._builder.excluded_stems.add(path.stem)
        if unassigned_count := sum(not split for split in splits.values()):
            message = f"{unassigned_count:,} images are in no split"
            if self._unmatched_train_list:
                hint = "Correct the list's paths, or remove the lists to draw new splits"
                self._builder.problems.append(Problem(self._unmatched_train_list, message, hint))
            elif members:
                self._builder.add_warning("", f"no list defines train, so {message}")
        return splits

    def _match_line(self, line: str, file: Path) -> set[Path]:
        path = PurePosixPath(line)
        # As in Ultralytics, `./` is the list's directory. Other lines are tried from both.
        bases = [file.parent, self._root] if line.startswith("./") else [self._root, file.parent]
        for base in bases:
            relative_path = Path(os.path.relpath(base / path, self._root))
            is_inside_root = relative_path.parts[:1] != ("..",)
            if is_inside_root and (paths := self._by_key.get(get_path_key(relative_path))):
                return paths
        key = get_path_key(path)
        for start in range(len(key)):  # a prefix from another machine
            if paths := self._by_key.get(key[start:]):
                return paths
            if parse_directory_split(key[start]):
                break  # a missing test/1.jpg is not 1.jpg
        return self._by_suffix.get(key, set())

    def _match_stem(self, line: str) -> set[Path]:
        key = get_path_key(PurePosixPath(line))
        split = parse_path_split(key[:-1])
        return {
            path
            for path in self._by_suffix.get(key[-1:], ())
            if not split
            or all(parse_path_split(alias.parts[:-1]) in ("", split) for alias in self._names[path])
        }


def apply_split_lists(
    root: Path, defaults: dict[Path, str], builder: DatasetBuilder
) -> dict[Path, str]:
    """Return `SplitLists.assign_splits` of per-image annotation files, for the lists in `root`."""
    if not (lists := find_split_lists(root, defaults)):
        return defaults
    names = {path: [Path(os.path.relpath(path, root))] for path in defaults}
    split_lists = SplitLists(root, names, builder)
    for split, file in lists:
        split_lists.add_list(split, file)
    return split_lists.assign_splits(defaults)
