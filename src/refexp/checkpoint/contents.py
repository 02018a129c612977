"""A bundle's files in memory, as untyped data that a migration can rewrite."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from refexp.files import write_json

type JsonObject = dict[str, Any]


@dataclass
class WeightsFile:
    tensors: dict[str, Tensor]
    metadata: JsonObject  # each value decoded from JSON

    @classmethod
    def read(cls, path: Path) -> Self:
        with safe_open(path, "pt") as file:
            metadata = {key: json.loads(text) for key, text in (file.metadata() or {}).items()}
        return cls(load_file(path), metadata)

    def write(self, path: Path) -> None:
        metadata = {key: json.dumps(value) for key, value in self.metadata.items()}
        save_file(self.tensors, path, metadata or None)

    def rename_tensors(self, renames: Iterable[tuple[str, str]]) -> None:
        """Apply each (regular expression, replacement) of `renames` to every tensor name."""
        for pattern, replacement in renames:
            self.tensors = {re.sub(pattern, replacement, k): v for k, v in self.tensors.items()}


@dataclass
class BundleContents:
    manifest: JsonObject  # its checksums are recomputed after the last migration
    documents: dict[str, JsonObject]  # the other JSON files, by filename
    weights: dict[str, WeightsFile]  # by filename

    @classmethod
    def read(cls, directory: Path, manifest: JsonObject) -> Self:
        paths = [directory / name for name in manifest["checksums"]]
        return cls(
            manifest,
            {p.name: json.loads(p.read_bytes()) for p in paths if p.suffix == ".json"},
            {p.name: WeightsFile.read(p) for p in paths if p.suffix != ".json"},
        )

    def write_files(self, directory: Path) -> list[str]:
        """Write every file but the manifest, and return their names."""
        for name, document in self.documents.items():
            write_json(directory / name, document)
        for name, weights in self.weights.items():
            weights.write(directory / name)
        return sorted([*self.documents, *self.weights])


def rename_keys(fields: JsonObject, renames: dict[str, str]) -> JsonObject:
    return {renames.get(key, key): value for key, value in fields.items()}
