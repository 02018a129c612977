"""Locating pretrained weights, and verifying that they match those used in training."""

import hashlib
import os
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import torch
from huggingface_hub import constants, hf_hub_download

from refexp.config.vision import MINILM, OWL, SIGLIP, Pretrained
from refexp.devices import get_compute_dtype, uses_onednn_kernels
from refexp.errors import DownloadError, InputError
from refexp.files import hash_file, write_atomically

_WEIGHTS_FILE = "model.safetensors"
WEIGHTS = ("config.json", _WEIGHTS_FILE)
TOKENIZER = "tokenizer.json"
_TESTED_REVISIONS = {
    SIGLIP: "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    MINILM: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    OWL: "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
_SAMPLE_BYTES = 1 << 20
_live_networks: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


def pin_revision(model: Pretrained) -> Pretrained:
    """Return `model` with a revision: the one it names, or else the tested one."""
    revision = model.revision or _TESTED_REVISIONS.get(model.name)
    return model.model_copy(update={"revision": revision})


def pin_checksum(model: Pretrained) -> Pretrained:
    """Return `model` with its revision and SHA-256, which `locate_model` then verifies."""
    return pin_revision(model).model_copy(
        update={"sha256": _get_sha256(locate_model(model) / _WEIGHTS_FILE)}
    )


def get_offline_name(model: Pretrained) -> str:
    """Return the subdirectory of `REFEXP_MODELS` that holds `model`."""
    return Path(model.name).name


def locate_model(model: Pretrained, files: tuple[str, ...] = WEIGHTS) -> Path:
    """Return the directory that holds `files`: under `REFEXP_MODELS`, at `model.name`, or in the
    hub's cache.
    """
    if root := os.environ.get("REFEXP_MODELS"):
        directory = Path(root) / get_offline_name(model)
    elif Path(model.name).is_dir():
        directory = Path(model.name)
    else:
        try:
            paths = [
                hf_hub_download(model.name, f, revision=pin_revision(model).revision) for f in files
            ]
        except Exception as error:  # includes the HTTP client's errors, such as proxy failures
            reason = str(error).partition("\n")[0]
            raise DownloadError(
                f"cannot get {model.name} from the model hub ({type(error).__name__}: {reason}). "
                f"Offline, set REFEXP_MODELS to a folder that holds {get_offline_name(model)}/"
            ) from error
        directory = Path(paths[0]).parent
    for file in files:
        if not (directory / file).is_file():
            raise InputError(f"{directory / file} is missing; it is part of {model.name}")
    if model.sha256 and _get_sha256(directory / _WEIGHTS_FILE) != model.sha256:
        raise InputError(
            f"the weights found for {model.name} in {directory} are not the ones that were trained "
            f"on or asked for, whose SHA-256 is {model.sha256}"
        )
    return directory


def _get_sha256(path: Path) -> str:
    """Return the file's SHA-256, cached by size and timestamps because the files are gigabytes."""
    stat = path.stat()
    return _read_or_compute_sha256(
        path.resolve(), (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    )


@cache
def _read_or_compute_sha256(path: Path, state: tuple[int, ...]) -> str:
    name = hashlib.sha256(repr((path, state)).encode()).hexdigest()
    cache_path = Path(constants.HF_ASSETS_CACHE, "refexp", name)
    with suppress(OSError):
        if len(digest := cache_path.read_text()) == len(name):
            return digest
    digest = hash_file(path)
    # If the cache is read-only, as in a pod, each process computes the hash.
    with suppress(OSError), write_atomically(cache_path) as temporary_path:
        temporary_path.write_text(digest)
    return digest


def compute_weights_digest(directory: Path) -> str:
    """Return a short digest of the first and last megabyte of the weights file."""
    digest = hashlib.sha256()
    with (directory / _WEIGHTS_FILE).open("rb") as file:
        digest.update(file.read(_SAMPLE_BYTES))
        file.seek(max(0, file.seek(0, os.SEEK_END) - _SAMPLE_BYTES))
        digest.update(file.read())
    return digest.hexdigest()[:16]


def load_frozen(class_name: str, directory: Path, device: torch.device, dtype: torch.dtype) -> Any:
    """Load the transformers model `class_name` for inference, without its loading report."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # Loading in another precision would change torch's default for every thread meanwhile.
    network = getattr(transformers, class_name).from_pretrained(directory, dtype=torch.float32)
    return network.to(device, dtype).eval().requires_grad_(False)


def release_mapped_file(network: torch.nn.Module) -> None:
    """Copy the weights, since any view of the mapped file keeps its read pages in memory."""
    for weights in network.parameters():
        weights.data = weights.data.clone()


def get_shared_network[T](
    build: Callable[..., T], directory: Path, device: torch.device, *settings: Hashable
) -> T:
    """Return `build(directory, device, *settings)`, reusing a live instance in this process."""
    state = (directory / _WEIGHTS_FILE).stat()
    key = (
        build,
        directory,
        state.st_ctime_ns,
        device,
        get_compute_dtype(device),
        uses_onednn_kernels(device),
        settings,
    )
    if (network := _live_networks.get(key)) is None:
        network = _live_networks[key] = build(directory, device, *settings)
    return network
