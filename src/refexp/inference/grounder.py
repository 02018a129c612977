"""The interface between a scene and the model that grounds its phrases."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from refexp.inference.ensemble_grounder import EnsembleGrounder
from refexp.inference.postprocessor import Prediction


class Grounder(Protocol):
    """The composer, or a paper's model, applied to one image's candidates."""

    @property
    def ensemble_grounder(self) -> EnsembleGrounder:
        """The papers' models on the same candidates, which also generate phrases."""

    def ground_phrases(
        self, phrases: Sequence[str], among: Sequence[int] | None = None
    ) -> list[Prediction]:
        """Ground `phrases`. Boxes outside `among` are only distractors and landmarks."""

    def compute_module_scores(self, phrases: Sequence[str]) -> dict[str, Tensor]:
        """Return each module's scores (phrases, boxes), for evaluation."""
