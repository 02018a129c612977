"""The `features` stage: run the frozen networks once on every photograph."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from refexp.config.vision import FeaturesConfig
from refexp.data.dataset import open_dataset
from refexp.devices import select_device
from refexp.errors import InputError
from refexp.files import write_json
from refexp.fingerprint import compute_fingerprint, prepare_resume_directory
from refexp.images import open_image
from refexp.modeling.detectors.detr import COCO_CLASSES
from refexp.modeling.extraction.extractor import Extractor
from refexp.modeling.extraction.store import SPEC, clear_chunks, iter_chunks, write_chunk
from refexp.modeling.pretrained import pin_checksum
from refexp.progress import track
from refexp.records import Record


def extract_features(
    config: FeaturesConfig,
    *,
    dataset: Path,
    output_directory: Path,
    work_directory: Path,
    shard: int = 0,
    shards: int = 1,
) -> None:
    """Write every `shards`-th chunk, starting at `shard`. `merge_features` joins the shards."""
    records = open_dataset(dataset).records
    detect = (
        _has_mostly_coco_categories(records)
        if config.detect == "auto"
        else config.detect != "never"
    )
    skipped_split = "train" if config.detect == "held_out" else None
    detector = pin_checksum(config.detector) if detect else None
    extractor = Extractor(
        pin_checksum(config.backbone),
        detector,
        select_device(),
        config.open_detector,
        config.open_detector_size,
    )
    key = compute_fingerprint(config, dataset, module=__name__)
    resume_directory = prepare_resume_directory(work_directory, f"{key}-{shard}-of-{shards}")
    all_chunks = list(iter_chunks(records))
    shard_chunks = all_chunks[shard::shards]
    for name, chunk in track(shard_chunks, "features", len(shard_chunks)):
        if (resume_directory / name).exists():
            continue
        tensors = {}
        for start in range(0, len(chunk), config.batch_size):
            batch = chunk[start : start + config.batch_size]
            images = [open_image(record.image) for record in batch if record.image]
            boxes = [[region.box for region in record.regions] for record in batch]
            run_detector = [detect and record.split != skipped_split for record in batch]
            for record, features in zip(batch, extractor(images, boxes, run_detector), strict=True):
                tensors[record.id] = features.tensors()
        write_chunk(resume_directory / name, tensors)

    clear_chunks(output_directory)
    for name, _ in shard_chunks:
        shutil.move(resume_directory / name, output_directory / name)
    write_json(output_directory / SPEC, extractor.spec.model_dump())
    image_count = sum(len(chunk) for _, chunk in all_chunks)
    write_json(
        output_directory / "metrics.json",
        {"images": image_count, "chunks": len(all_chunks), "detector": detect},
    )
    shutil.rmtree(resume_directory)


def merge_features(shards: Sequence[Path], output_directory: Path) -> None:
    if len({(shard / SPEC).read_bytes() for shard in shards}) != 1:
        raise InputError("these feature shards were made by different networks")
    clear_chunks(output_directory)
    for shard in shards:
        shutil.copytree(shard, output_directory, dirs_exist_ok=True)


def _has_mostly_coco_categories(records: Sequence[Record]) -> bool:
    categories = [r.category for record in records for r in record.regions if r.category]
    return 2 * sum(name.lower() in COCO_CLASSES for name in categories) >= len(categories)
