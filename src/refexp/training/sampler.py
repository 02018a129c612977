"""Batch sampling and prefetching."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from random import Random

from refexp.config.training import ScheduleConfig

_BATCHES_SORTED_TOGETHER = 8


def count_steps(images: int, schedule: ScheduleConfig) -> int:
    per_epoch = math.ceil(images / schedule.batch_images)
    return schedule.steps or max(schedule.min_steps, round(schedule.epochs * per_epoch))


def iter_batch_indexes(
    sizes: Sequence[int], schedule: ScheduleConfig, steps: range
) -> Iterator[list[int]]:
    """Yield each step's indexes into `sizes`. They depend only on the step, so runs can resume."""
    per_epoch = math.ceil(len(sizes) / schedule.batch_images)
    batches: list[list[int]] = []
    for step in steps:
        if not batches or step % per_epoch == 0:
            batches = _sample_epoch(sizes, schedule, step // per_epoch)
        yield batches[step % per_epoch]


def prefetch_items[T](items: Iterator[T]) -> Iterator[T]:
    """Yield `items`, producing each in another thread while the previous one is in use."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(lambda: next(items, None))
        while (item := future.result()) is not None:
            future = executor.submit(lambda: next(items, None))
            yield item


def split_batches[T](items: list[T], size: int = 16) -> list[list[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _sample_epoch(sizes: Sequence[int], schedule: ScheduleConfig, epoch: int) -> list[list[int]]:
    """Shuffled batches of images with similar numbers of regions, which saves padding."""
    rng = Random(f"{schedule.seed}/epoch {epoch}")
    order = rng.sample(range(len(sizes)), len(sizes))
    span = schedule.batch_images * _BATCHES_SORTED_TOGETHER
    for start in range(0, len(order), span):
        order[start : start + span] = sorted(order[start : start + span], key=sizes.__getitem__)
    batches = split_batches(order, schedule.batch_images)
    return rng.sample(batches, len(batches))
