"""The `features` stage for datasets with photographs in common, each of which is extracted once."""

import json
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from refexp.config.vision import FeaturesConfig
from refexp.data.dataset import Dataset, open_dataset, write_dataset
from refexp.files import acquire_lock, hash_strings, write_json
from refexp.fingerprint import compute_fingerprint
from refexp.modeling.extraction.store import SPEC, TensorStore, iter_chunks, write_chunk
from refexp.records import Record
from refexp.stages.features import extract_features

_KEYS_FILE = "keys.json"


def extract_shared_features(
    config: FeaturesConfig,
    *,
    dataset: Path,
    shared: Path,
    output_directory: Path,
    work_directory: Path,
) -> None:
    """Extract the images missing from the cache `shared`, then copy this dataset's features."""
    data = open_dataset(dataset)
    keys = {
        record.id: _compute_record_key(record, config) for record in data.records if record.image
    }

    def extract_records(record_ids: Collection[str], destination: Path) -> None:
        # The other records stay, without photographs, as their categories choose the networks.
        records = [
            replace(r, id=keys[r.id]) if r.id in record_ids else replace(r, image=None)
            for r in data.records
        ]
        write_dataset(Dataset(records), work_directory / "dataset")
        destination.mkdir(parents=True, exist_ok=True)
        extract_features(
            config,
            dataset=work_directory / "dataset",
            output_directory=destination,
            work_directory=work_directory / destination.name,
        )

    extract_records((), destination=output_directory)  # writes only the feature spec and metrics
    store = shared / compute_fingerprint(
        config, (output_directory / SPEC).read_text(), module=__name__
    )
    with acquire_lock(store / "lock", shared):
        index = _build_index(store)
        if missing := {key: name for name, key in keys.items() if key not in index}:
            extract_records(set(missing.values()), destination=store / "incoming")
            write_json(store / "incoming" / _KEYS_FILE, list(missing))
            (store / "incoming").rename(store / f"part-{hash_strings(*missing)}")
            index = _build_index(store)
    all_chunks = list(iter_chunks(data.records))
    for name, chunk in all_chunks:
        write_chunk(output_directory / name, {r.id: index[keys[r.id]][keys[r.id]] for r in chunk})
    metrics = json.loads((output_directory / "metrics.json").read_bytes())
    write_json(
        output_directory / "metrics.json",
        metrics | {"images": len(keys), "chunks": len(all_chunks)},
    )
    shutil.rmtree(work_directory)


def _compute_record_key(record: Record, config: FeaturesConfig) -> str:
    """Hash the fields of `record` that its features depend on."""
    skips_detector = config.detect == "held_out" and record.split == "train"
    return hash_strings(
        record.sha256, repr([region.box for region in record.regions]), str(skips_detector)
    )


def _build_index(store: Path) -> dict[str, TensorStore]:
    index: dict[str, TensorStore] = {}
    for part in store.glob("part-*"):
        index |= dict.fromkeys(json.loads((part / _KEYS_FILE).read_bytes()), TensorStore(part))
    return index
