"""Accumulates the records and problems that the format readers produce."""

import atexit
import hashlib
import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any
from unicodedata import normalize

from refexp.config.data import PrepareConfig
from refexp.data.formats.common.locating import ImageLocator
from refexp.data.formats.common.values import is_true, normalize_split, parse_phrases
from refexp.data.problems import Problem
from refexp.errors import InputError
from refexp.images import read_image_size
from refexp.records import Box, License, Phrase, Record, Region


@dataclass
class MutableRecord:
    """A record under construction: one image of one annotation file, in one split (or "")."""

    name: str
    image: Path  # expected path; the file may not exist
    origin: str
    split: str = ""
    size: tuple[int, int] | None = None  # as annotated; None reads it from the image file
    image_id: str | None = None
    url: str | None = None
    captions: tuple[str, ...] = ()
    complete: bool = True
    licence: License | None = None
    source_url: str | None = None
    regions: list[Region] = field(default_factory=list)
    phrases: list[Phrase] = field(default_factory=list)
    # For `get_or_add_region`: by (box, id), and by (box, None) for the first region with a box.
    _region_indexes: dict[tuple[Box, str | None], int] = field(default_factory=dict, init=False)

    def get_size(self) -> tuple[int, int]:
        return self.size or read_image_size(self.image)

    def apply_metadata(self, fields: Mapping[str, Any]) -> MutableRecord:
        """Set `split`, `captions` and `complete` from the optional `fields` of a JSON image."""
        self.split = normalize_split(fields.get("split"))
        captions = fields.get("captions")
        caption_values = captions if isinstance(captions, list) else [captions]
        self.captions = tuple(
            parse_phrases([text for text in caption_values if isinstance(text, str)])
        )
        self.complete = is_true(fields.get("complete", self.complete))
        return self

    def get_or_add_region(self, region: Region, *, by_id: bool = True) -> int:
        """Return the index of the region with the same box, appending `region` if there is none.

        With `by_id`, equal boxes that have different ids are different objects.
        """
        indexes = self._region_indexes
        index = indexes.setdefault((region.box, None), len(self.regions))
        if by_id and region.id:
            if index < len(self.regions) and self.regions[index].id not in (None, region.id):
                index = len(self.regions)
            index = indexes.setdefault((region.box, region.id), index)
        if index == len(self.regions):
            self.regions.append(region)
        else:
            existing = self.regions[index]
            self.regions[index] = replace(
                existing, category=existing.category or region.category, id=existing.id or region.id
            )
        return index


class DatasetBuilder:
    """Collects records. An invalid row is recorded in `problems`, and reading continues."""

    def __init__(self, config: PrepareConfig) -> None:
        try:
            "a".encode(config.encoding)
        except LookupError:
            raise InputError(f"prepare.encoding: {config.encoding!r} is unknown") from None
        self.config = config
        self.records: list[Record] = []
        self.problems: list[Problem] = []
        self.dropped: Counter[str] = Counter()
        self.split_by: dict[str, str] = {}
        self.licenses: list[License] = []
        self.unread_fields: set[str] = set()
        self.unlisted_images: list[Path] = []  # in a directory, but in no annotation file
        self.excluded_stems: set[str] = set()  # of the files that the split lists omit
        self.locator = ImageLocator(config.images, self.problems)
        self.locate = self.locator.locate
        self._shared_records: dict[tuple[object, ...], MutableRecord] = {}
        self._categories: set[str] = set()
        self._first_spellings: dict[str, str] = {}
        self._json_cache: tuple[Path, Any] | None = None
        self.begin_source("", "")

    def begin_source(self, source: str, split: str) -> None:
        """Start reading a file or directory. `split` is the default for its records."""
        self.source, self._default_split = source, split
        self.locator.begin_source()

    def is_input_path(self, path: Path) -> bool:
        """Return whether `path` is `config.data`, whose reader gives the most specific error."""
        return path == self.config.data

    def format_path(self, path: Path) -> str:
        """Return `path` relative to `config.data`, for use in messages."""
        is_inside_data = not self.is_input_path(path) and path.is_relative_to(self.config.data)
        return path.relative_to(self.config.data).as_posix() if is_inside_data else path.name

    @contextmanager
    def catch_errors(self, origin: str) -> Iterator[None]:
        """Record an exception raised while parsing one row as a problem at `origin`."""
        try:
            yield
        except InputError as error:
            self.problems.append(Problem(origin, str(error)))
        except KeyError as error:
            self.problems.append(Problem(origin, f"the field {error} is missing"))
        except (TypeError, ValueError, AttributeError, IndexError, OverflowError, OSError) as error:
            self.problems.append(Problem(origin, f"a value has the wrong form ({error})"))

    def add_warning(self, origin: str, message: str, hint: str = "") -> None:
        self.problems.append(Problem(origin, message, hint, "warning"))

    def add_repeated_region(
        self, record: MutableRecord, region: Region, *, by_id: bool = True
    ) -> int:
        """Call `record.get_or_add_region`, and warn if that discards `region.category`."""
        index = record.get_or_add_region(region, by_id=by_id)
        first = record.regions[index]
        if region.category not in (None, first.category):
            categories = f"{region.category!r} here and {first.category!r}"
            message = f"this box is {categories} in {first.origin}"
            self.add_warning(region.origin, message, "The first is used")
        return index

    def add_phrases(
        self,
        record: MutableRecord,
        texts: Sequence[str],
        targets: Sequence[int],
        origin: str,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        """Append `texts`. `metadata` may have `labelled_by`, `needs_review` and `model_phrase`.

        A text that differs from `model_phrase` counts as written or corrected by a person.
        """
        metadata = metadata or {}
        model_phrase = metadata.get("model_phrase")
        from_model = bool(model_phrase) or "model" in str(metadata.get("labelled_by")).lower()
        model_texts = (
            list(texts) if model_phrase is None or not from_model else parse_phrases(model_phrase)
        )
        for text in texts:
            if is_model_text := text in model_texts:
                model_texts.remove(text)
            if is_model_text and is_true(metadata.get("needs_review")):
                self.dropped["phrases_that_need_review"] += 1
                continue
            is_model_labeled = from_model and is_model_text
            record.phrases.append(
                Phrase(
                    text,
                    tuple(targets),
                    self.source,
                    origin=origin,
                    model_labelled=is_model_labeled,
                )
            )

    def get_shared_record(self, record: MutableRecord) -> MutableRecord:
        """Return the first record with the same image and split, for multi-row formats."""
        return self._shared_records.setdefault(
            (record.name, record.image, record.split, record.size), record
        )

    def flush_shared_records(self) -> None:
        for record in self._shared_records.values():
            self.add_record(record)
        self._shared_records.clear()

    def add_record(self, record: MutableRecord) -> None:
        """Append `record`, even if its image is unreadable, so that its rows are validated."""
        self._check_category_spellings(record.regions)
        exists = is_usable = record.image.is_file()
        width, height = record.size or (0, 0)
        try:
            width, height = record.get_size()
            if not exists and self.config.missing_images == "error":
                raise InputError(f"{record.image} does not exist")
        except InputError as error:
            hint = (
                "Replace the file, or remove its rows"
                if exists
                else "Correct the name, or set prepare.images to the images' root directory"
            )
            self.problems.append(Problem(record.origin, str(error), hint, about="image"))
            is_usable = False
        self.records.append(
            Record(
                id=record.name,
                image=record.image if is_usable else None,
                width=width,
                height=height,
                split=record.split or self._default_split,
                regions=tuple(record.regions),
                phrases=tuple(record.phrases),
                origin=record.origin,
                image_id=record.image_id,
                url=record.url,
                captions=record.captions,
                complete=record.complete,
                licence=record.licence,
                source_url=record.source_url,
            )
        )

    def _check_category_spellings(self, regions: Sequence[Region]) -> None:
        """Warn about "Mug" beside "mug". They are not merged, because "K" and "k" may differ."""
        for region in regions:
            if (category := region.category) and category not in self._categories:
                self._categories.add(category)
                key = normalize("NFKC", category).casefold().strip(".")
                if (first := self._first_spellings.setdefault(key, category)) != category:
                    message = f"{category!r} and {first!r} are read as two classes"
                    self.add_warning(region.origin, message, "If they are one, use one spelling")

    def read_text(self, path: Path) -> str:
        try:
            return path.read_bytes().decode(self.config.encoding)
        except UnicodeError as error:
            raise InputError(
                f"{path} cannot be decoded ({error}). Save it as UTF-8, "
                "or set prepare.encoding, for example to cp1252 or utf-16"
            ) from None

    def read_json(self, path: Path) -> Any:
        """Parse `path`. The last document is cached, because each format's `detect` reads it."""
        if self._json_cache is None or self._json_cache[0] != path:
            self._json_cache = None  # free the previous document, which can be hundreds of MB
            self._json_cache = path, parse_json(self.read_text(path), str(path))
        return self._json_cache[1]

    def store_image(self, content: bytes, suffix: str) -> Path:
        """Write an image that is embedded in an annotation file to `temp_directory`."""
        path = self.temp_directory / (hashlib.sha256(content).hexdigest() + suffix)
        if not path.exists():
            path.write_bytes(content)
        return path

    @cached_property
    def temp_directory(self) -> Path:
        """Directory for extracted or generated images. It is deleted when the process exits."""
        return Path(tempfile.mkdtemp(dir=_get_temp_root()))


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None


def is_temporary_image(image: Path) -> bool:
    """Return whether `image` is in a `temp_directory`, which is deleted at process exit."""
    return image.is_relative_to(_get_temp_root())


@cache
def _get_temp_root() -> Path:
    directory = tempfile.mkdtemp(prefix="refexp-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
