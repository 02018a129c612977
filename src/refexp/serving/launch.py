"""`refexp serve`: start TorchServe, report readiness, and stop it on a signal."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from refexp.config.serving import PackageConfig
from refexp.errors import InputError
from refexp.inference.argument_checks import check_choice
from refexp.progress import console
from refexp.results import MODES
from refexp.serving import ENDPOINTS, readiness, spool, torchserve
from refexp.serving.addresses import choose_addresses
from refexp.serving.gateway.server import run_gateway
from refexp.serving.package import (
    MANIFEST_FILENAME,
    PACKAGE_FORMAT,
    STORE_DIRECTORY,
    Package,
    create_symlink,
)

# Not TMPDIR: the workers' sockets are in this directory, and a socket path is at most 104 bytes.
_SCRATCH_ROOT = "/tmp"
_POLL_SECONDS = 0.2


def serve(
    model: Path | None,
    host: str = readiness.LOOPBACK,
    port: int = 8080,
    *,
    endpoint: str | None = None,
    metrics_port: int | None = None,
    management_port: int | None = None,
    mode: str = "accurate",
) -> None:
    """Serve a bundle, a package or the starter model until Ctrl-C or SIGTERM.

    `endpoint` serves only that endpoint. `metrics_port` is opened on `host`, and
    `management_port` on loopback; without them, each gets a free loopback port.
    `mode` is that of `refexp.load`.
    """
    if sys.platform == "win32":  # it has no SIGHUP, process groups or /tmp
        raise InputError("serving needs Linux or macOS; on Windows, use WSL or the container image")
    if endpoint not in (None, *ENDPOINTS):
        raise InputError(f"the endpoint is {' or '.join(ENDPOINTS)}, not {endpoint!r}")
    check_choice(mode, MODES, "mode")
    endpoints = ENDPOINTS if endpoint is None else (endpoint,)
    addresses = choose_addresses(host, port, metrics_port, management_port)
    with (
        _stop_on_signal(),
        tempfile.TemporaryDirectory(prefix="refexp-serve-", dir=_SCRATCH_ROOT) as scratch_name,
    ):
        scratch_directory = Path(scratch_name)
        package = _create_linked_package(model, scratch_directory / "package")
        console.print(f"Starting model {package.manifest.bundle} ...")
        store = package.directory / STORE_DIRECTORY
        with (
            run_gateway(addresses, endpoints, package.manifest.bundle, scratch_directory),
            torchserve.run_torchserve(
                store, endpoints, addresses, scratch_directory, mode
            ) as server,
        ):
            for name in endpoints:
                _wait_until_ready(server, addresses.management.port, name, scratch_directory)
            for name in endpoints:
                console.print(f"  {addresses.inference.url}/predictions/{name}")
            console.print(f"  metrics: {addresses.metrics.url}/metrics")
            console.print(f"  management: {addresses.management.url}/models")
            console.print(f"Ready on {addresses.inference.url}. Ctrl-C stops it.")
            raise InputError(f"TorchServe exited unexpectedly with status {server.wait()}")


def _create_linked_package(model: Path | None, directory: Path) -> Package:
    """Build a package of symlinks in `directory`, so that workers never write to `model`."""
    settings = PackageConfig()
    if model is not None and (model / MANIFEST_FILENAME).exists():
        package = Package.open(model)
        if package.manifest.format == PACKAGE_FORMAT:
            package.copy_tree(directory, create_symlink)
            return Package.open(directory)
        if package.settings.handlers is not None:
            raise InputError(
                f"{model} has custom handlers of package format {package.manifest.format}, not "
                f"{PACKAGE_FORMAT}; update them with `refexp init --upgrade`, and package again"
            )
        # Package the same bundle and networks again, with the installed handlers.
        model, settings = package.bundle, package.settings
        os.environ["REFEXP_MODELS"] = str(package.models)
    # Imported here because they load torch, which serving a package need not wait for.
    from refexp.checkpoint.bundle import STARTER, Bundle
    from refexp.serving.archiver import write_package

    write_package(Bundle.open(model or STARTER), settings, directory, create_symlink)
    return Package.open(directory)


def _wait_until_ready(
    server: subprocess.Popen[bytes], management_port: int, endpoint: str, scratch_directory: Path
) -> None:
    """Wait for every worker. A changed pid means a failed load, which TorchServe would retry."""
    first_pids: dict[str, int] = {}
    while server.poll() is None:
        workers = readiness.get_workers(management_port, endpoint)
        if workers == []:
            break  # TorchServe is running, but could not read this endpoint's archive.
        if workers and all(worker["status"] == readiness.READY for worker in workers):
            return
        started = {worker["id"]: worker["pid"] for worker in workers or () if worker["pid"] > 0}
        if any(first_pids.setdefault(name, pid) != pid for name, pid in started.items()):
            break
        time.sleep(_POLL_SECONDS)
    reason = spool.read_startup_error(scratch_directory) or "the lines above say why"
    raise InputError(f"the {endpoint} endpoint could not start; {reason}")


@contextmanager
def _stop_on_signal() -> Iterator[None]:
    """Exit the block on SIGINT, SIGTERM or SIGHUP. Further signals are ignored during cleanup."""
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def handle_signal(*_: object) -> None:
        for signal_number in signals:
            signal.signal(signal_number, signal.SIG_IGN)
        raise KeyboardInterrupt

    previous_handlers = {
        signal_number: signal.getsignal(signal_number) for signal_number in signals
    }
    for signal_number, handler in previous_handlers.items():
        if (signal_number, handler) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
            signal.signal(signal_number, handle_signal)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
