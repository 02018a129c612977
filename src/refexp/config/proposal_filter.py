"""Thresholds that filter a network's raw boxes into candidates."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from refexp.config.base import BaseConfig
from refexp.config.training import UnitInterval


class ProposalFilterConfig(BaseConfig):
    """Training uses these defaults, and its bundle stores them, so they may change later."""

    # DETR
    detector_score_power: PositiveFloat = 4  # exponent; its scores saturate near 1
    detector_label_weight: UnitInterval = 0.8  # weight of its class against the probe's
    # The box head
    refined_boxes: PositiveInt = 128  # first-stage boxes that the second stage refines
    suppression_iou: UnitInterval = 0.5
    voting_iou: UnitInterval = 0.6  # boxes with this IoU to a kept box are averaged into it
    min_side: NonNegativeFloat = 0.005  # as a fraction of the side of the image or tile
    max_boxes: PositiveInt = 30
    min_quality: UnitInterval = 0.2  # boxes with a lower score are dropped
    # The open detector
    # The class probability from which a head's box replaces the detector's.
    box_correction_threshold: UnitInterval = 0.2
    open_pre_nms_boxes: PositiveInt = 4096  # bounds the quadratic cost of NMS over many tiles
    open_suppression_iou: UnitInterval = 0.7
    open_max_boxes: PositiveInt = 128
    open_max_tiled_boxes: PositiveInt = 384  # for an image with an extreme aspect ratio
    open_prominent_threshold: UnitInterval = 0.12  # class probability of a box for the listener
    open_prominent_iou: UnitInterval = 0.55
    # The boxes in `Scene.objects`. Their score is the top name's logit, plus a size term.
    object_size_weight: NonNegativeFloat = 0.3  # of the log of the normalized area
    object_max_log_area: float = -2.0  # larger boxes get no further bonus
    object_score_threshold: float = -4.1
    object_score_margin: NonNegativeFloat = 1.0  # a box this close to the best score also passes
    object_iou: UnitInterval = 0.5
    object_containment: UnitInterval = 0.8  # fraction of a box's area that makes it inside another
    part_score_margin: float = 1.5  # a part is dropped unless it leads its container by this much
    group_min_members: PositiveInt = 3  # a box around this many higher-scoring boxes is dropped
