"""Passes jobs from the server's thread to the model's thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue

from refexp.app.playground import Document, Playground

Job = Callable[[Playground], Document]


class Worker:
    def __init__(self) -> None:
        self.is_running = False
        self._jobs: SimpleQueue[tuple[Job, Future[Document]]] = SimpleQueue()

    async def submit(self, job: Job) -> Document:
        future: Future[Document] = Future()
        self._jobs.put((job, future))
        return await asyncio.wrap_future(future)

    def run(self, playground: Playground) -> None:
        self.is_running = True
        while True:
            _run_job(playground, *self._jobs.get())


def _run_job(playground: Playground, job: Job, future: Future[Document]) -> None:
    try:
        future.set_result(job(playground))
    except Exception as error:
        future.set_exception(error)
