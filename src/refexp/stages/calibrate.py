"""`refexp calibrate`: fit a bundle's verification pass on phrases, and write a new bundle."""

import shelve
import shutil
from collections import UserDict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from refexp.checkpoint.bundle import Bundle
from refexp.checkpoint.manifest import HISTORY, MANIFEST
from refexp.config.calibration import CalibrateConfig, DataSubset, VerifierConfig
from refexp.config.data import PrepareConfig
from refexp.data.dataset import Dataset
from refexp.data.leakage import compute_perceptual_hashes
from refexp.data.reading import read_data
from refexp.devices import get_compute_dtype, select_device
from refexp.errors import InputError
from refexp.files import hash_file, write_json
from refexp.images import open_image
from refexp.inference.composer_grounder import WHOLE_PHRASE_PARSE, ComposerGrounder
from refexp.inference.context import SceneCache
from refexp.inference.model import Model
from refexp.modeling.parser.network import Parser
from refexp.progress import track
from refexp.records import Record
from refexp.structures.image_features import ImageFeatures
from refexp.text import tokenize
from refexp.training.calibration.verifier import Sample, fit_verifier

_CACHE, _BUNDLE = "cache", "bundle"


class _DiskCache(UserDict[str, Any]):
    """Reads and writes through to a shelf, which it keeps closed: each image has one."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    def __contains__(self, key: object) -> bool:
        if key not in self.data:
            with shelve.open(self.path) as shelf:
                if isinstance(key, str) and key in shelf:
                    self.data[key] = shelf[key]
        return key in self.data

    def __setitem__(self, key: str, value: Any) -> None:
        with shelve.open(self.path) as shelf:
            shelf[key] = self.data[key] = value


def calibrate_bundle(
    recipe: CalibrateConfig,
    bundle: Bundle,
    data: Path,
    output_directory: Path,
    *,
    val_data: Sequence[Path] = (),
    parser: Path | None = None,
) -> dict[str, float]:
    """Write `output_directory`/bundle, and return its scores on the thresholds' data.

    The frozen networks' outputs are cached beside it, so that a second run is quick. `val_data`
    replaces `data` for choosing the thresholds. `parser` is the output of a `parser` stage, to
    replace the bundle's.
    """
    target = output_directory / _BUNDLE
    if not bundle.manifest.parser_encoder:
        raise InputError("the model has no parser or composer, so it has no verification pass")
    if target.exists() and not (output_directory / _CACHE).is_dir():
        raise InputError(f"{target} was not written by `refexp calibrate`; choose another --out")
    if target.resolve() == bundle.directory.resolve():
        raise InputError(f"--model is {target}, which would be overwritten; choose another --out")
    datasets = {path: read_data(PrepareConfig(data=path)) for path in {data, *val_data}}
    train = [(item, _select_records(datasets[data], item, data)) for item in recipe.weights_from]
    subset = recipe.thresholds_from
    val = [(subset, _select_records(datasets[path], subset, path)) for path in val_data or [data]]
    del datasets
    device = select_device()
    spec = bundle.manifest.features
    networks_key = f"{spec.fingerprint}-{spec.open_detector_size}-{get_compute_dtype(device)}"
    cache_directory = output_directory / _CACHE / networks_key.replace(":", "-")
    cache_directory.mkdir(parents=True, exist_ok=True)
    initial = VerifierConfig(shortlist=recipe.shortlist, ocr=recipe.ocr)
    draft = _write_draft(bundle, target, parser, [r for _, records in train for r in records])
    manifest = draft.manifest.model_copy(update={"verifier": initial})
    model = Model(replace(draft, manifest=manifest), device)

    text_cache = _DiskCache(cache_directory / f"text-{bundle.id}")
    networks = model.open_vocabulary_networks
    assert networks is not None
    text_encoders: dict[str, Any] = {
        "queries": networks.text_embedder,
        "words": model.ensemble_networks.word_vectors,
    }
    for name, encoder in text_encoders.items():
        encoder.cache = text_cache.get(name, {})

    def collect_samples(subsets: list[tuple[DataSubset, list[Record]]]) -> Iterator[Sample]:
        for subset, records in subsets:
            for index, record in enumerate(track(records, subset.split, len(records))):
                with_given = bool(subset.given_stride and index % subset.given_stride == 0)
                cache = _DiskCache(cache_directory / record.sha256)
                yield from _build_samples(model, record, cache, recipe, with_given)
            text_cache.update({name: encoder.cache for name, encoder in text_encoders.items()})

    samples = [list(collect_samples(subsets)) for subsets in (train, val)]
    verifier, scores = fit_verifier(samples[0], samples[1], initial, recipe)
    write_json(target / MANIFEST, manifest.model_copy(update={"verifier": verifier}).model_dump())
    return scores


def _select_records(dataset: Dataset, subset: DataSubset, path: Path) -> list[Record]:
    records = [
        # Only a prepared dataset's records have their digest, which keys the cache.
        replace(record, phrases=phrases, sha256=record.sha256 or hash_file(record.image))
        for record in dataset.split(subset.split)
        if (phrases := tuple(p for p in record.phrases if p.source.startswith(subset.source)))
        and record.image
    ]
    if not records:
        raise InputError(f"the {subset.split} split of {path} has no photograph with phrases")
    return records[: subset.max_images]


def _write_draft(bundle: Bundle, target: Path, parser: Path | None, train: list[Record]) -> Bundle:
    """Copy the bundle's files to `target`, except the manifest: a partial bundle must not open."""
    bundle.copy_to(target)
    (target / MANIFEST).unlink()
    history = bundle.read_history()
    update = {
        "images": sorted({*history.images, *(record.sha256 for record in train)}),
        "perceptual_hashes": history.perceptual_hashes | compute_perceptual_hashes(train),
    }
    write_json(target / HISTORY, history.model_copy(update=update).model_dump())
    if parser:
        shutil.copyfile(parser / Parser.file, target / Parser.file)
    changes = {
        "checksums": {name: hash_file(target / name) for name in bundle.manifest.checksums},
        "parser_encoder": Parser.read_config(target).encoder,
    }
    return Bundle(target, "", bundle.manifest.model_copy(update=changes))


def _build_samples(
    model: Model, record: Record, cache: SceneCache, recipe: CalibrateConfig, with_given: bool
) -> Iterator[Sample]:
    assert record.image is not None
    image = open_image(record.image)
    if "features" not in cache:
        cache["features"] = model.extract_features([image], [None])[0].tensors()
    features = ImageFeatures(**cache["features"])
    phrases = [phrase for phrase in record.phrases if tokenize(phrase.text)]
    for boxes in (None, [region.box for region in record.regions])[: 1 + with_given]:
        grounder = model.build_scene(features, boxes, image=image, cache=cache).grounder
        assert isinstance(grounder, ComposerGrounder) and grounder.verifier
        if not grounder.context.box_count or features.blank:
            continue
        groups = ([p for p in phrases if bool(p.targets) == flag] for flag in (True, False))
        whole = [p for group in groups for p in group[:: recipe.whole_phrase_stride] if not boxes]
        parses = [grounder.parse_phrase(phrase.text) for phrase in phrases]
        parses += [WHOLE_PHRASE_PARSE] * len(whole)
        scored = grounder.first_pass([p.text for p in (*phrases, *whole)], parses, None)
        for phrase, first in zip((*phrases, *whole), scored, strict=True):
            targets = [record.regions[index].box for index in phrase.targets]
            yield Sample(record, targets, grounder, grounder.verifier.retrieve(first))
