"""Settings of the `evaluate` and `gate` stages."""

from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from refexp.config.base import BaseConfig
from refexp.config.training import UnitInterval
from refexp.results import Mode


class EvaluateConfig(BaseConfig):
    seed: NonNegativeInt = 0
    mode: Mode = "fast"  # of the model and of its starting model
    max_images: PositiveInt | None = None  # of each split, drawn at random; None: all
    # Where each module is also scored alone, which has speaker and MIL read every candidate.
    modules_with: tuple[str, ...] = ("given",)
    modules_max_boxes: PositiveInt = 100  # images with more boxes are excluded from those scores
    lent_phrases: NonNegativeInt = 5  # absent-object queries for each image
    masks: bool = True  # where the data has them
    generation: bool = True
    meteor: bool = True  # takes 1.3 GB and several seconds to start
    resamples: PositiveInt = 1_000  # of the images, for each interval
    gallery: NonNegativeInt = 12  # images in each gallery of the report


class GateConfig(BaseConfig):
    """The thresholds are fractions of val's phrases, for Precision@1 and answer accuracy."""

    champion: Path = Path("champion")  # the bundle to beat, which a passing one replaces
    min_given: UnitInterval = 0.2  # with boxes given
    min_above_chance: UnitInterval = 0.2  # of the way from guessing to perfect; for "absent" too
    min_proposed: UnitInterval = 0.1  # with the model's own candidates
    tolerance: UnitInterval = 0.02  # a drop below the champion or starting model that always passes
    max_drop: UnitInterval = 0.1  # up to this, a drop that is within noise on val passes too
