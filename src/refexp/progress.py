"""Progress reporting on stderr: a bar on a terminal, periodic log lines otherwise."""

import time
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import track as rich_track

console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
_LOG_INTERVAL_SECONDS = 15


def track[T](items: Iterable[T], description: str, total: int) -> Iterator[T]:
    if console.is_terminal:
        yield from rich_track(items, description, total=total, console=console, transient=True)
        return
    last_log_time = time.monotonic()
    for completed_count, item in enumerate(items, start=1):
        yield item
        if time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            console.print(f"{description}: {completed_count}/{total}")
            last_log_time = time.monotonic()
