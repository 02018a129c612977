"""Rules for naming a box and proposing its descriptions. Bundles store them."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from refexp.config.base import BaseConfig
from refexp.config.training import UnitInterval


class GenerationConfig(BaseConfig):
    top_names: PositiveInt = 24  # of the name bank, which are considered for a box
    # A box encloses another if it holds this fraction of it, and has this multiple of its area.
    enclosing_containment: UnitInterval = 0.8
    enclosing_area_ratio: PositiveFloat = 2.0
    min_class_prob: UnitInterval = 0.1  # under it, a learned class never replaces a zero-shot name
    compound_bonus: PositiveFloat = 1.15  # multiplies a compound's probability against its head's
    distractor_from: UnitInterval = 0.25  # probability of a noun that makes a box a distractor
    max_landmarks: PositiveInt = 2  # the nearest ones, for each box
    max_ordinal_distractors: PositiveInt = 40  # from which no ordinal is proposed
    # Fractions of the image: how far from its center a box is on one side, or still in the middle.
    side_offset: NonNegativeFloat = 0.12
    middle_offset: NonNegativeFloat = 0.15
