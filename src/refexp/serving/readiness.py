"""Whether an endpoint can answer. TorchServe's /ping cannot tell: it is healthy while loading.

As a probe: python -m refexp.serving.readiness MANAGEMENT_PORT ENDPOINT
"""

import json
import sys
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from typing import Any

LOOPBACK = "127.0.0.1"
READY = "READY"


def get_workers(management_port: int, endpoint: str) -> list[dict[str, Any]] | None:
    """Return each worker's `id`, `pid` and `status`, or None if TorchServe is unreachable."""
    # Not urllib, which would send this to the proxy that the environment names.
    with closing(HTTPConnection(LOOPBACK, management_port, timeout=5)) as connection:
        try:
            connection.request("GET", f"/models/{endpoint}")
            response = connection.getresponse()
            return json.load(response)[0]["workers"] if response.status == HTTPStatus.OK else []
        except OSError, HTTPException:
            return None


def has_ready_worker(management_port: int, endpoint: str) -> bool:
    return any(worker["status"] == READY for worker in get_workers(management_port, endpoint) or ())


if __name__ == "__main__":
    sys.exit(0 if has_ready_worker(int(sys.argv[1]), sys.argv[2]) else "no worker is ready")
