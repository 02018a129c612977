"""The progress of pretrained network downloads, read from the hub's cache."""

import time
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from huggingface_hub import constants

_STALE_SECONDS = 15  # an older partial file was left by a killed process


class Download(TypedDict):
    name: str
    bytes: int  # received so far


def get_active_download() -> Download | None:
    """Return the download in progress. Networks load lazily, so any request may start one."""
    for path in Path(constants.HF_HUB_CACHE).glob("models--*/blobs/*.incomplete"):
        with suppress(FileNotFoundError):  # the download has just finished
            stat = path.stat()
            if time.time() - stat.st_mtime < _STALE_SECONDS:
                return Download(name=path.parts[-3].rpartition("--")[2], bytes=stat.st_size)
    return None
