"""Device and precision selection."""

import copy
import os
import re
import warnings
from typing import Any

import torch
from torch import Tensor

from refexp.errors import InputError


def select_device(name: str | None = None) -> torch.device:
    """Return the device `name`, else `REFEXP_DEVICE`, else CUDA if it is usable, else the CPU."""
    name = name or os.environ.get("REFEXP_DEVICE")
    if not name:
        if not torch.cuda.is_available():
            return torch.device("cpu")
        try:
            return select_device("cuda")
        except InputError as error:
            warnings.warn(f"running on the CPU, as {error}", stacklevel=2)
            return torch.device("cpu")
    if not re.fullmatch(r"(cpu|cuda|mps)(:(0|[1-9][0-9]?))?", str(name)):
        raise InputError(f"unknown device {name!r}; use 'cpu' or 'cuda'")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name!r} was asked for, but there is no such CUDA device")
    if device.type != "cpu":
        _check_device(device)
        # torch would send some products to Triton, which needs a C compiler at run time.
        # The switch is process-wide, as torch has none per thread; results do not change.
        torch.backends.python_native.disable_operations("bmm")  # type: ignore[attr-defined]
    return device


def _check_device(device: torch.device) -> None:
    """Run one kernel: a GPU or driver too old for this torch is still listed as available."""
    try:
        torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"torch {torch.__version__} cannot use {device}: {reason}") from None


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively; emulation is slower than float32."""
    if _read_precision():
        return torch.float32
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_bfloat16 = device.type == "cpu" and bool(
            torch.cpu.get_capabilities().get("avx512_bf16")
        )
    return torch.bfloat16 if has_bfloat16 else torch.float32


def uses_onednn_kernels(device: torch.device) -> bool:
    """Return whether frozen networks on `device` use the layers of `modeling.layers.kernels`."""
    has_avx2 = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx2"))
    return has_avx2 and _read_precision() != "float32"


def move_to_device[T](value: T, device: torch.device) -> T:
    """Copy each CPU tensor in `value` to `device` with `non_blocking=True`.

    `value` is a tensor, a tuple or an object with tensor attributes. It is returned unchanged if
    `device` is the CPU.
    """
    return value if device.type == "cpu" else _copy_to_device(value, device)


def _copy_to_device(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        # Only a copy from pinned memory can overlap the work that is already queued.
        source = value.contiguous().pin_memory() if device.type == "cuda" else value
        return source.to(device, non_blocking=True)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_copy_to_device(item, device) for item in value)
    if hasattr(value, "__dict__"):
        value = copy.copy(value)
        vars(value).update(
            {name: _copy_to_device(item, device) for name, item in vars(value).items()}
        )
    return value


def _read_precision() -> str:
    """Return the validated `REFEXP_PRECISION`, which is empty unless bfloat16 is disabled."""
    name = os.environ.get("REFEXP_PRECISION", "")
    if name not in ("", "float32", "int8"):
        raise InputError(f"REFEXP_PRECISION is {name!r}; use float32 or int8, or leave it unset")
    return name
