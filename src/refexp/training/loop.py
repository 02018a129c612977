"""The one training loop: seeded, resumable, and keeping the weights that did best on val."""

import copy
import csv
import math
import shutil
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Any

import torch
from torch import Tensor, nn

from refexp.config.training import ScheduleConfig
from refexp.devices import get_compute_dtype, move_to_device
from refexp.errors import DivergenceError
from refexp.files import write_atomically, write_json
from refexp.progress import console, track
from refexp.training.optimizers import OPTIMIZERS, Optimizer
from refexp.training.sampler import count_steps, iter_batch_indexes, prefetch_items

_VALIDATION_COUNT = 8  # validations, and checkpoints, in a run
_MAX_CHECKPOINT_INTERVAL = 500


class Objective[B](ABC):
    name: str
    network: nn.Module
    sizes: Sequence[int]  # regions in each training image
    mixed_on_gpu = True
    mixed_on_cpu = True  # whether bfloat16 is quicker there too

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @abstractmethod
    def build_batch(self, images: list[int], rng: Random) -> B:
        """Build one step's input on the CPU. `images` are indexes into `sizes`."""

    def iter_batches(self, requests: Iterable[tuple[list[int], Random]]) -> Iterator[B]:
        """Yield `build_batch` of each request. An override may build later batches in advance."""
        return (self.build_batch(images, rng) for images, rng in requests)

    @abstractmethod
    def compute_losses(self, batch: B) -> dict[str, Tensor]:
        """Return the weighted loss terms, without synchronizing with the device."""

    @abstractmethod
    def validate(self) -> dict[str, float]:
        """Return validation metrics. The weights with the lowest "loss" are kept."""


def train(
    objective: Objective, schedule: ScheduleConfig, *, output_directory: Path, checkpoints: Path
) -> None:
    """Train `objective.network` to its best weights; write curves and metrics to
    `output_directory`.
    """
    network, device = objective.network, objective.device
    steps = count_steps(len(objective.sizes), schedule)
    optimizer = OPTIMIZERS[schedule.optimiser](network, schedule)
    progress: dict[str, Any] = {"step": 0, "curves": [], "best": None, "best_weights": None}
    checkpoint = checkpoints / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device, weights_only=True)
        network.load_state_dict(saved.pop("weights"))
        optimizer.torch_optimizer.load_state_dict(saved.pop("optimiser"))
        progress = saved
        console.print(f"{objective.name}: resuming from step {progress['step']} of {steps}")
    else:
        _validate(objective, progress, {})  # so that fine-tuning can never end below its start

    interval = min(_MAX_CHECKPOINT_INTERVAL, math.ceil(steps / _VALIDATION_COUNT))
    terms = defaultdict(list)
    remaining = range(progress["step"], steps)
    # Seeding each step, rather than saving generators, makes a resumed run identical.
    generators = (Random(f"{schedule.seed}/{step}") for step in remaining)
    requests = zip(
        iter_batch_indexes(objective.sizes, schedule, remaining), generators, strict=True
    )
    batches = (move_to_device(batch, device) for batch in objective.iter_batches(requests))
    batch_iterator = batches if device.type == "cpu" else prefetch_items(batches)
    with _use_deterministic_algorithms():
        for step in track(remaining, objective.name, len(remaining)):
            torch.manual_seed(Random(f"{schedule.seed}/noise {step}").getrandbits(32))
            losses = take_step(
                objective, next(batch_iterator), optimizer, done=(step + 0.5) / steps
            )
            for name, value in losses.items():
                terms[name].append(value.detach())

            if (step + 1) % interval == 0 or step + 1 == steps:
                progress["step"] = step + 1
                _validate(objective, progress, terms)
                terms.clear()
                state = {
                    "weights": network.state_dict(),
                    "optimiser": optimizer.torch_optimizer.state_dict(),
                }
                with write_atomically(checkpoint) as temporary_path:
                    torch.save(state | progress, temporary_path)

    network.load_state_dict(progress["best_weights"])
    network.eval()
    _write_report(progress, output_directory)
    shutil.rmtree(checkpoints)


def take_step[B](
    objective: Objective[B], batch: B, optimizer: Optimizer, *, done: float
) -> dict[str, Tensor]:
    objective.network.train()
    device_type, dtype = objective.device.type, get_compute_dtype(objective.device)
    use_autocast = dtype != torch.float32 and (
        objective.mixed_on_cpu if device_type == "cpu" else objective.mixed_on_gpu
    )
    with torch.autocast(device_type, dtype, enabled=use_autocast):
        losses = objective.compute_losses(batch)
    torch.stack(list(losses.values())).sum().backward()
    optimizer.step(done)
    return losses


@contextmanager
def _use_deterministic_algorithms() -> Iterator[None]:
    was_enabled = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_enabled)


def _validate(
    objective: Objective, progress: dict[str, Any], terms: dict[str, list[Tensor]]
) -> None:
    objective.network.eval()
    with torch.no_grad():
        metrics = objective.validate()
    row = {"step": progress["step"]}
    row |= {f"val_{name}": round(value, 5) for name, value in metrics.items()}
    row |= {name: round(torch.stack(values).mean().item(), 5) for name, values in terms.items()}
    if not all(map(math.isfinite, row.values())):
        raise DivergenceError(f"{objective.name} diverged ({row}); lower its learning_rate")
    progress["curves"].append(row)
    if progress["best"] is None or row["val_loss"] <= progress["best"]["val_loss"]:
        progress["best"] = row
        progress["best_weights"] = copy.deepcopy(objective.network.state_dict())


def report_untrained(output_directory: Path) -> None:
    """Write empty versions of the files of `train`, for a stage with nothing to train."""
    write_json(output_directory / "metrics.json", {})
    (output_directory / "curves.csv").write_text("step,val_loss\n")


def _write_report(progress: dict[str, Any], output_directory: Path) -> None:
    write_json(output_directory / "metrics.json", progress["best"])
    with (output_directory / "curves.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({k: None for row in progress["curves"] for k in row}))
        writer.writeheader()
        writer.writerows(progress["curves"])
