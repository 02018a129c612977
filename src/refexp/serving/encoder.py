"""Batched feature extraction for requests, with an LRU cache keyed by image digest."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from cachetools import LRUCache
from PIL import Image

from refexp.images import open_image
from refexp.inference.context import SceneCache
from refexp.inference.model import Model
from refexp.serving.request import ImageRequest
from refexp.structures.image_features import ImageFeatures

# A decoded pixel takes four bytes. A larger image is encoded in a batch of one.
_MAX_BATCH_PIXELS = 50_000_000
_SCENE_CACHE_ITEM_BYTES = 4 << 10  # One embedding of 768 floats, with its key.

type EncodingResults[K] = Iterator[tuple[K, ImageFeatures | Exception]]


@dataclass(frozen=True)
class _CacheEntry:
    features: ImageFeatures
    scene_cache: SceneCache = field(default_factory=dict)  # Crop embeddings and printed text.

    def count_bytes(self) -> int:
        feature_bytes = sum(tensor.nbytes for tensor in self.features.tensors().values())
        return feature_bytes + len(self.scene_cache) * _SCENE_CACHE_ITEM_BYTES


class BatchEncoder:
    """Caches network outputs only: a scene or a decoded image can be a thousand times as large."""

    def __init__(self, model: Model, cache_bytes: int, batch_size: int) -> None:
        self.counts: Counter[str] = Counter()  # by metric name
        self._model, self._batch_size = model, batch_size
        self._cache: LRUCache[bytes, _CacheEntry] = LRUCache(
            cache_bytes, getsizeof=_CacheEntry.count_bytes
        )
        self._decoded_images: dict[bytes, Image.Image] = {}  # For the current batch only.

    def encode[K](
        self, inputs: Mapping[K, ImageRequest], is_canceled: Callable[[K], bool] = lambda _: False
    ) -> EncodingResults[K]:
        """Yield each key of `inputs` with its features, or with its decoding error.

        A key is skipped if `is_canceled(key)` is true before its backbone pass starts.
        """
        pending = dict(inputs)
        while pending:
            for key, item in list(pending.items()):
                cached = self._cache.get(item.digest)
                if cached and self._model.can_reuse(cached.features, item.request.boxes):
                    self.counts["refexp_cache_hits_total"] += 1
                    del pending[key]
                    yield key, cached.features
            pending = {key: item for key, item in pending.items() if not is_canceled(key)}
            keys = _select_next_batch(pending)[: self._batch_size]
            try:
                yield from self._encode_batch({key: pending.pop(key) for key in keys})
            finally:
                self._decoded_images.clear()

    def get_image(self, item: ImageRequest) -> Image.Image:
        """Return the decoded image. It is decoded again only after a cache hit."""
        return self._decoded_images.get(item.digest) or open_image(item.image)

    @contextmanager
    def open_scene_cache(self, item: ImageRequest) -> Iterator[SceneCache]:
        """Yield the image's scene cache, and count its growth against the cache size on exit."""
        entry = self._cache.pop(item.digest, None)
        try:
            yield entry.scene_cache if entry else {}
        finally:
            if entry:
                self._store_entry(item.digest, entry)

    def _store_entry(self, digest: bytes, entry: _CacheEntry) -> None:
        if entry.count_bytes() <= self._cache.maxsize:
            self._cache[digest] = entry

    def _encode_batch[K](self, inputs: Mapping[K, ImageRequest]) -> EncodingResults[K]:
        images = {}
        for key, item in inputs.items():
            try:
                images[key] = self._decoded_images[item.digest] = open_image(item.image)
            except Exception as error:
                yield key, error
        if not images:
            return
        boxes = [inputs[key].request.boxes for key in images]
        encoded = self._model.extract_features(list(images.values()), boxes)
        self.counts.update(refexp_backbone_passes_total=1, refexp_images_encoded_total=len(encoded))
        for key, features in zip(images, encoded, strict=True):
            self._store_entry(inputs[key].digest, _CacheEntry(features))
            yield key, features


def _select_next_batch[K](pending: Mapping[K, ImageRequest]) -> list[K]:
    """Select distinct images within `_MAX_BATCH_PIXELS`. A duplicate later hits the cache."""
    keys: dict[bytes, K] = {}
    total_pixels = 0
    for key, item in pending.items():
        image_pixels = item.size[0] * item.size[1]
        if not keys or (
            item.digest not in keys and total_pixels + image_pixels <= _MAX_BATCH_PIXELS
        ):
            keys[item.digest] = key
            total_pixels += image_pixels
    return list(keys.values())
