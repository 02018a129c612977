"""Starts the playground. The model runs on the main thread, so Ctrl-C always interrupts it."""

import asyncio
import gc
import os
import socket
from pathlib import Path
from threading import Thread

from aiohttp import web

import refexp
from refexp.app.playground import Playground
from refexp.app.routes import create_application
from refexp.app.worker import Worker
from refexp.errors import DownloadError, InputError
from refexp.progress import console
from refexp.results import Mode

_LOOPBACK = "127.0.0.1"


def launch_playground(bundle: Path | None, port: int, device: str | None, mode: Mode) -> None:
    """Serve until interrupted. The page is available while the model loads."""
    if bundle is not None and not bundle.is_dir():
        raise InputError(f"{bundle} is not a directory that holds a model")
    worker = Worker()
    port = serve_in_background(create_application(worker, mode), port)
    print(f"Ready on http://{_LOOPBACK}:{port}", flush=True)
    console.print("Open it in a browser while the model loads. Ctrl-C stops it.")
    playground = Playground(lambda mode: refexp.load(bundle, device=device, mode=mode), bundle)
    try:
        playground.get_model(mode)
    except DownloadError as error:
        console.print(f"{error}. The page can retry.")
    gc.freeze()  # excludes the model from the collection before each upload
    worker.run(playground)


def serve_in_background(app: web.Application, port: int) -> int:
    """Serve `app` on loopback from a daemon thread, and return its port."""
    try:
        listener = socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"cannot listen on port {port}: {cause}; choose another --port") from None
    loop = asyncio.new_event_loop()
    runner = web.AppRunner(app, access_log=None, auto_decompress=False)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener).start())
    Thread(target=loop.run_forever, daemon=True).start()
    return listener.getsockname()[1]
