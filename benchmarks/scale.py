"""One epoch's time and memory on RefCOCO's real annotations, with stand-in features.

python -m benchmarks.scale REFER_FOLDER --share 0.1

The stand-ins are random, have the real sizes, and are read from disk as real ones are.
"""

import shutil
import time
from dataclasses import replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Annotated

import psutil
import torch
import torch.nn.functional as F
import typer

from refexp.checkpoint.bundle import STARTER, Bundle
from refexp.config import Config
from refexp.config.data import PrepareConfig
from refexp.data.dataset import write_dataset
from refexp.data.reading import read_data
from refexp.devices import move_to_device, select_device
from refexp.modeling.base import NetworkConfig
from refexp.modeling.extraction.store import iter_chunks, write_chunk
from refexp.modeling.regions.network import RegionModel
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.progress import track
from refexp.records import Record
from refexp.training.examples import Examples, get_gt_boxes
from refexp.training.joint import JointObjective
from refexp.training.loop import take_step
from refexp.training.optimizers import Optimizer
from refexp.training.sampler import count_steps, iter_batch_indexes

FALSE_BOXES = 12  # beside the objects, among proposed candidates


def make_random_features(
    record: Record, config: NetworkConfig, categories: int, pool: torch.Tensor
) -> dict:
    boxes = get_gt_boxes(record)
    false_boxes = torch.rand(FALSE_BOXES, 2, 2).sort(1).values.flatten(1)
    tensors = {}
    for source, source_boxes in (("given", boxes), ("detector", torch.cat([boxes, false_boxes]))):
        views = pool[torch.randint(len(pool), (1, len(source_boxes), config.views))]
        regions = {
            "boxes": source_boxes[None],
            "views": views,
            "categories": (3 * torch.randn(1, len(source_boxes), categories)).softmax(-1),
            "objectness": torch.where(torch.arange(len(source_boxes)) < len(boxes), 1.0, 0.3)[None],
            "mask": torch.ones(1, len(source_boxes), dtype=torch.bool),
            "image_vector": views[:, 0, 0].float(),
        }
        tensors |= {f"{source}.{name}": value for name, value in regions.items()}
    return tensors


def write_inputs(
    data: Path, fraction: float, config: NetworkConfig, categories: int, directory: Path
) -> None:
    (directory / "photo").touch()
    dataset = read_data(PrepareConfig(data=data, missing_images="keep"))
    train = dataset.split("train")
    sampled = Random(0).sample(train, round(fraction * len(train)))
    sampled.append(replace(sampled[0], id="val", split="val"))  # required, but never scored
    records = [replace(record, image=directory / "photo") for record in sampled]
    write_dataset(replace(dataset, records=records), directory / "dataset")
    pool = F.normalize(torch.randn(4096, config.dimensions), dim=-1).half()
    for name, chunk in iter_chunks(records):
        tensors = {
            record.id: make_random_features(record, config, categories, pool) for record in chunk
        }
        write_chunk(directory / "candidates" / name, tensors)
    shutil.copy(Bundle.open(STARTER).directory / RegionModel.file, directory / "candidates")


def main(data: Path, fraction: Annotated[float, typer.Option("--share")] = 1.0) -> None:
    vocabulary, device = Vocabulary.open(Bundle.open(STARTER).directory), select_device()
    joint, reward = (
        cls.open(Bundle.open(STARTER).directory, vocabulary).to(device)
        for cls in (SpeakerListener, RewardModel)
    )
    config = Config().joint.model_copy(update={"epochs": 1, "min_steps": 1})
    with TemporaryDirectory() as temporary:
        directory = Path(temporary)
        write_inputs(data, fraction, joint.config, len(vocabulary.categories), directory)
        stored = sum(path.stat().st_size for path in (directory / "candidates").iterdir())
        examples = Examples(
            directory / "dataset", Bundle.open(STARTER).directory, directory / "candidates"
        )
        objective = JointObjective(joint, reward, examples, config)
        steps, optimizer = count_steps(len(objective.sizes), config), Optimizer(joint, config)
        started, cpu_seconds, peak = time.perf_counter(), time.process_time(), 0
        batches = iter_batch_indexes(objective.sizes, config, range(steps))
        for step, images in enumerate(track(batches, "joint", steps)):
            batch = move_to_device(objective.build_batch(images, Random(step)), device)
            take_step(objective, batch, optimizer, done=(step + 0.5) / steps)
            memory = psutil.Process().memory_info()
            peak = max(peak, memory.rss - memory.shared)  # mapped files are the system's to drop
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_seconds
    phrases = sum(len(record.phrases) for record in examples.train)
    print(f"{len(examples.train):,} images, {phrases:,} phrases, {stored / 1e9:.1f} GB on disk")
    print(f"a joint epoch: {seconds:.0f} s, {cpu_seconds:.0f} s of CPU time, {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    typer.run(main)
