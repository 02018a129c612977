"""The composer's settings, which are stored with its weights."""

from pydantic import PositiveFloat, PositiveInt

from refexp.config.base import BaseConfig
from refexp.config.training import UnitInterval


class FeatureConfig(BaseConfig):
    """Scales of the frozen networks' scores. The defaults are for OWL-ViT and SigLIP."""

    # The detector's logits are shifted and divided to be near the range [-1, 1].
    detector_logit_scale: PositiveFloat = 3.0
    noun_logit_offset: float = 4.0  # for the logit of one noun at one box
    best_logit_offset: float = 3.0  # for a maximum over names or boxes
    min_detector_logit: float = -14.0
    max_margin: PositiveFloat = 9.0  # limit of a score's distance to the best in the image
    cosine_scale: PositiveFloat = 12.0  # brings the backbone's cosines to the range of the logits
    # A patch's logit falls by `patch_iou_penalty` per unit of IoU below `full_patch_iou`.
    full_patch_iou: UnitInterval = 0.7
    patch_iou_penalty: float = 12.0
    patch_log_iou_weight: float = 6.0  # against the best name logit, in choosing a box's patches
    landmark_duplicate_iou: UnitInterval = 0.6  # from which a proposal duplicates a given box
    color_logit_scale: PositiveFloat = 2.0  # of each network's softmax over the colors
    color_smoothing: PositiveFloat = 0.02  # added to each color's fraction of the pixels
    # Shortlist scores: the backbone's weight beside the detector, and without the detector the
    # weights of the backbone and of the candidate source's confidence.
    backbone_weight: float = 0.7
    fallback_weights: tuple[float, float] = (2.0, 4.0)


class GeometryConfig(BaseConfig):
    """Margins of the exact predicates. An object size is the mean size of the instances."""

    position_tolerance: PositiveFloat = 0.05  # in object sizes; closer positions tie
    log_ratio_tolerance: PositiveFloat = 0.02  # closer log lengths and log distances tie
    group_tolerance: PositiveFloat = 10.0  # in tie tolerances: the extent of "the leftmost cups"
    group_gap_ratio: PositiveFloat = 2.0  # a gap this many times the next largest ends a group
    borderline_prob: UnitInterval = 0.4  # truth value of a predicate between its two margins
    # Center offsets from which "left of" is borderline and true; 1 is where the boxes touch.
    side_offsets: tuple[float, float] = (0.1, 0.6)
    lateral_weight: float = 2.0  # extra cost of a lateral offset, in "left of" distances
    # Gaps, in object sizes, up to which "next to" is true and borderline.
    adjacent_gaps: tuple[float, float] = (1.0, 3.0)
    adjacent_gap_ratios: tuple[float, float] = (1.5, 2.5)  # likewise, to the smallest gap
    contact_gap: PositiveFloat = 0.25  # in object sizes; smaller gaps may be contact
    containment: UnitInterval = 0.9  # fraction of a box's area from which it is inside another
    between_offset: PositiveFloat = 0.75  # in object sizes, from the line between two landmarks
    max_between_landmarks: PositiveInt = 64  # for each operand; with more, "between" is learned
    same_size_ratio: PositiveFloat = 1.15  # maximum length ratio for "the same size"
    max_grid_slope: PositiveFloat = 0.4
    grid_slope_penalty: float = 6.0  # cost of a unit of slope, where a grid line costs 1
    line_gap: PositiveFloat = 0.5  # in object sizes or spacings; a larger gap starts a new line
    line_gap_margin: PositiveFloat = 1.2  # a gap within this ratio of `line_gap` is unclear
    peer_size_ratio: PositiveFloat = 2.0  # other labeled boxes within it may share the grid
    min_grid_fill: UnitInterval = 0.75  # fraction of occupied cells from which they do


class LabelConfig(BaseConfig):
    """How the caller's labels, and the pixels of labeled boxes, fix probabilities."""

    logit: PositiveFloat = 8.0  # input feature of the instance head for a matching label
    duplicate_iou: UnitInterval = 0.7  # from which a scored box duplicates a better one
    # A box has a plain color if that color covers these fractions of its core and its area, and
    # either exceeds its fraction of the surround by `color_contrast` or covers `flat_color`.
    core_color: UnitInterval = 0.87
    box_color: UnitInterval = 0.5
    color_contrast: UnitInterval = 0.15
    flat_color: UnitInterval = 0.95
    pure_color: UnitInterval = 0.97  # of the core, from which confusable colors are decided too
    absent_color: UnitInterval = 0.1  # a plain box lacks the colors below this fraction


class AnswerConfig(BaseConfig):
    """Thresholds that turn probabilities into an answer."""

    # A plural's member must exceed the best logit minus `member_margin`, clamped to
    # [0, `max_member_threshold`]. The second member needs only `second_member_threshold`.
    member_margin: float = 3.0
    max_member_threshold: float = 1.5
    second_member_threshold: float = -2.5
    nested_fraction: UnitInterval = 0.8  # of a box's area, from which it is nested in another
    nested_penalty: float = 4.0  # subtracted from the logit of a box nested with a better member
    min_context_support: UnitInterval = 0.01  # below it, a candidate has no landmark
    self_landmark_iou: UnitInterval = 0.85  # from which an unlabeled box is not its own landmark
    lone_superlative_weight: UnitInterval = 0.2  # prior of "the smallest cup" with no other cup
    # Probabilities, relative to the best, from which a candidate possibly and surely counts.
    countable_probs: tuple[UnitInterval, UnitInterval] = (0.25, 0.75)
    overflow_fraction: UnitInterval = 0.75  # a shortlist with more instances may have lost some


class ComposerNetworkConfig(BaseConfig):
    width: PositiveInt
    shortlist_margin: PositiveFloat = 3.0  # a singular keeps given boxes this close to the best
    features: FeatureConfig = FeatureConfig()
    geometry: GeometryConfig = GeometryConfig()
    labels: LabelConfig = LabelConfig()
    answer: AnswerConfig = AnswerConfig()
