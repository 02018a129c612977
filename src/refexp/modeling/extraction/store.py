"""Named tensors for each image of a dataset, on disk in memory-mapped chunks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from refexp.errors import InputError
from refexp.files import write_atomically
from refexp.modeling.extraction.extractor import FeatureSpec
from refexp.records import Record
from refexp.structures.image_features import ImageFeatures

_CHUNK_SIZE = 32
SPEC = "spec.json"


def iter_chunks(records: Sequence[Record]) -> Iterator[tuple[str, Sequence[Record]]]:
    """Yield each chunk's file name and records, independent of sharding and resumption."""
    with_images = [record for record in records if record.image]
    for chunk_index, start in enumerate(range(0, len(with_images), _CHUNK_SIZE)):
        yield f"chunk-{chunk_index:06}.safetensors", with_images[start : start + _CHUNK_SIZE]


def write_chunk(path: Path, images: Mapping[str, Mapping[str, Tensor]]) -> None:
    flat = {
        f"{image}/{name}": tensor.cpu().contiguous().clone()
        for image, tensors in images.items()
        for name, tensor in tensors.items()
    }
    with write_atomically(path) as temporary_path:
        save_file(flat, temporary_path)


def clear_chunks(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for path in directory.glob("chunk-*.safetensors"):
        path.unlink()


class TensorStore:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._keys: dict[str, dict[str, str]] = defaultdict(dict)
        self._files = {}
        for path in sorted(directory.glob("chunk-*.safetensors")):
            file = safe_open(path, "pt")
            for key in file.keys():  # noqa: SIM118 (not a dict)
                image, name = key.rsplit("/", 1)
                self._keys[image][name] = key
                self._files[image] = file

    def __getitem__(self, image: str) -> dict[str, Tensor]:
        if image not in self._files:
            raise InputError(f"{self._directory} has no image {image}; it was made from other data")
        return {name: self._files[image].get_tensor(key) for name, key in self._keys[image].items()}


class FeatureStore:
    """The output of the `features` stage, by record id."""

    def __init__(self, directory: Path) -> None:
        self.spec = FeatureSpec.model_validate_json((directory / SPEC).read_bytes())
        self._tensors = TensorStore(directory)

    def __getitem__(self, image: str) -> ImageFeatures:
        return ImageFeatures(**self._tensors[image])
