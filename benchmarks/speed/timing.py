"""Times each contender in its own process, so that peak memory is measured separately."""

import multiprocessing
import os
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

_contender: Any = None


def _init_worker(contender_class: type, arguments: tuple) -> None:
    global _contender
    _contender = contender_class(*arguments)


def _time_call(method: str, arguments: tuple) -> tuple[Any, float, float]:
    """A contender's method prepares, untimed, and returns the work to time."""
    work = getattr(_contender, method)(*arguments)
    started = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - started
    # Not getrusage, whose peak starts from the parent's.
    kilobytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return result, seconds, int(kilobytes) * 1024 / 1e9


class Contender(ProcessPoolExecutor):
    def __init__(self, contender_class: type, *arguments: object, **environment: str) -> None:
        super().__init__(
            1, multiprocessing.get_context("spawn"), _init_worker, (contender_class, arguments)
        )
        with patch.dict(os.environ, environment):
            self.submit(int).result()  # the first call starts the process

    def call(self, method: str, *arguments: object) -> tuple[Any, float, float]:
        """The result, the seconds, and the process's peak GB so far."""
        return self.submit(_time_call, method, arguments).result()


class Timings:
    """The first sample under each name is a warm-up, and is left out."""

    def __init__(self) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.gigabytes: dict[str, float] = {}

    def measure(self, name: str, contender: Contender, method: str, *arguments: object) -> Any:
        result, seconds, self.gigabytes[name] = contender.call(method, *arguments)
        self.seconds[name].append(seconds)
        return result

    def get_median(self, name: str) -> float:
        return float(np.median(self.seconds[name][1:]))

    def format_rows(self) -> list[str]:
        rows = [f"{'':<44}{'runs':>5}{'median ms':>11}{'95% ms':>9}{'peak GB':>9}"]
        for name, (_, *seconds) in self.seconds.items():
            median, high = 1000 * np.quantile(seconds, [0.5, 0.95])
            peak = f"{self.gigabytes[name]:.1f}" if name in self.gigabytes else "-"
            rows.append(f"{name:<44}{len(seconds):>5}{median:>11,.0f}{high:>9,.0f}{peak:>9}")
        return rows
