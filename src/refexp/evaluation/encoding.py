"""Scenes for evaluation, from stored features if they are compatible, else from pixels."""

from collections.abc import Iterator, Sequence
from copy import copy

from PIL import Image

from refexp.data.checks.images import explain_size_mismatch
from refexp.errors import InputError
from refexp.images import open_image
from refexp.inference.context import SceneCache
from refexp.inference.model import Model
from refexp.inference.scene import Scene
from refexp.modeling.extraction.extractor import to_box_tensor
from refexp.modeling.extraction.store import FeatureStore
from refexp.progress import track
from refexp.records import Box, Record
from refexp.structures.image_features import ImageFeatures


def iter_scenes(
    model: Model, records: Sequence[Record], sources: Sequence[str], store: FeatureStore | None
) -> Iterator[tuple[Record, str, Scene]]:
    """Yield (record, source, scene), holding one image's features in memory at a time."""
    if store and not _is_store_compatible(store, model):
        store = None
    # "given" comes last, as it can usually reuse another source's features.
    models = {
        s: _with_candidate_source(model, s) for s in sorted(sources, key=lambda s: s == "given")
    }
    for record in track(records, f"scoring {model.id}", len(records)):
        image, scenes = _load_image(record), {}
        cache: SceneCache = {}  # crop embeddings and printed text, shared by the sources
        available_features = [store[record.id]] if store else []
        for source, source_model in models.items():
            boxes = [region.box for region in record.regions] if source == "given" else None
            features = next(
                (
                    f
                    for f in available_features
                    if source_model.can_reuse(f, boxes) or _has_crops(f, boxes)
                ),
                None,
            )
            if features is None:
                available_features.append(
                    features := source_model.extract_features([image], [boxes])[0]
                )
            scenes[source] = source_model.build_scene(features, boxes, image=image, cache=cache)
        yield from ((record, source, scenes[source]) for source in sources)


def _with_candidate_source(model: Model, source: str) -> Model:
    """Return `model` as if loaded with `candidates=source`, sharing its networks."""
    if source != "given":
        model = copy(model)
        model.candidates = source
    return model


def _is_store_compatible(store: FeatureStore, model: Model) -> bool:
    """Whether the networks that `store` and `model` both name are the same."""
    stored, required = (
        spec.model_dump(exclude={"backbone"}, exclude_none=True)  # covered by the fingerprint
        for spec in (store.spec, model.bundle.manifest.features)
    )
    return all(stored[key] == required[key] for key in stored.keys() & required.keys())


def _has_crops(features: ImageFeatures, boxes: Sequence[Box] | None) -> bool:
    """Whether `features` holds a crop embedding for each of `boxes`."""
    if features.crops is None or boxes is None:
        return False
    return bool((to_box_tensor(boxes)[:, None] == features.crops.cpu()).all(-1).any(-1).all())


def _load_image(record: Record) -> Image.Image:
    assert record.image is not None
    image = open_image(record.image)
    if image.size != (record.width, record.height):
        raise InputError(f"{record.origin}: {'. '.join(explain_size_mismatch(record, image.size))}")
    return image
