"""Validation and reservation of the server's listen addresses."""

import socket
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import AddressValueError, IPv4Address

from refexp.errors import InputError
from refexp.serving import api_key
from refexp.serving.readiness import LOOPBACK

_MAX_PORT = 65534  # TorchServe refuses 65535


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @property
    def url(self) -> str:
        return f"http://{self.host}:{self.port}"


@dataclass(frozen=True)
class Addresses:
    inference: Address
    metrics: Address
    management: Address
    # The upstreams of the gateway, which listens on `inference` and `metrics`.
    torchserve: Address
    torchserve_metrics: Address


def validate_host(host: str) -> str:
    """Return `host` as an IPv4 address. A non-loopback address requires an API key."""
    try:
        address = IPv4Address(LOOPBACK if host == "localhost" else host)
    except AddressValueError:
        raise InputError(f"the host must be an IPv4 address or localhost, not {host!r}") from None
    if api_key.get_api_key() is None and not address.is_loopback:
        raise InputError(
            f"host {host} is not loopback and requires an API key: {api_key.SETUP_HINT}"
        )
    return str(address)


def choose_addresses(
    host: str, port: int, metrics_port: int | None, management_port: int | None
) -> Addresses:
    """Resolve each port of 0 or None to a free port, so that servers can share a machine."""
    host = validate_host(host)
    with ExitStack() as exit_stack:  # Keep every socket open, so that the ports are distinct.
        return Addresses(
            inference=_reserve_port(host, port, exit_stack),
            metrics=_reserve_port(
                LOOPBACK if metrics_port is None else host, metrics_port or 0, exit_stack
            ),
            management=_reserve_port(LOOPBACK, management_port or 0, exit_stack),
            torchserve=_reserve_port(LOOPBACK, 0, exit_stack),
            torchserve_metrics=_reserve_port(LOOPBACK, 0, exit_stack),
        )


def _reserve_port(host: str, port: int, exit_stack: ExitStack) -> Address:
    if not 0 <= port <= _MAX_PORT:
        raise InputError(f"a port is a number from 0 to {_MAX_PORT}, not {port}")
    try:
        listener = exit_stack.enter_context(socket.create_server((host, port)))
    except OSError as error:
        raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    return Address(*listener.getsockname())
