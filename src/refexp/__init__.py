"""Referring expression comprehension (phrase to box) and generation (box to phrase)."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

from refexp.errors import InputError
from refexp.results import Candidate, Description, Detection, HeatMap, Match, Question

if TYPE_CHECKING:
    from refexp.inference.model import Model

__all__ = [
    "Candidate",
    "Description",
    "Detection",
    "HeatMap",
    "InputError",
    "Match",
    "Question",
    "load",
]


def load(
    bundle: str | PathLike[str] | None = None,
    *,
    device: str | None = None,
    candidates: str | None = None,
    mode: str = "accurate",
) -> Model:
    """Load `bundle` (default: the starter model) on `device` (default: CUDA if available).

    `candidates` ("open", "detector" or "proposals") overrides the bundle's candidate source.
    `mode` "accurate" verifies candidates with crops and OCR, and "fast" runs a single pass.
    """
    # Imported here so that `import refexp` and `refexp --help` do not wait for torch.
    from refexp.inference.model import Model

    return Model.load(bundle, device=device, candidates=candidates, mode=mode)
