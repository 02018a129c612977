"""Settings of the frozen detectors and the segmenter. A bundle's manifest stores them."""

from pydantic import Field, PositiveInt

from refexp.config.base import BaseConfig
from refexp.config.training import UnitInterval
from refexp.config.vision import Pretrained

SAM = Pretrained(
    name="facebook/sam2.1-hiera-tiny",
    revision="de431c4043854a71d8101e17995dfe596bf101a5",
    sha256="48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
)


class DetrConfig(BaseConfig):
    pixel_count: PositiveInt = 384 * 512  # of the resized input
    max_aspect_ratio: float = Field(default=3.0, ge=1)  # more extreme images are resized to it
    min_score: UnitInterval = 0.5
    nms_iou: UnitInterval = 0.7  # between boxes of one class
    max_boxes: PositiveInt = 40


class SegmenterConfig(BaseConfig):
    model: Pretrained = SAM
    # Pixels per side. 672 is a whole number of attention windows at every stage, so none is padded.
    input_size: int = Field(default=672, gt=0, multiple_of=32)
    mask_threshold: float = -1.25  # a logit; people's outlines are slightly larger than SAM's


class TilingConfig(BaseConfig):
    """Overlapping tiles, for the open detector and the backbone. Both resize to a square."""

    min_aspect_ratio: float = Field(default=2.5, gt=1)  # from which an image is tiled
    tile_aspect_ratio: float = Field(default=2.0, gt=0)  # at most, unless `max_tiles` is reached
    overlap: float = Field(default=0.5, ge=0, lt=1)  # fraction of a tile shared with the next
    max_tiles: int = Field(default=24, ge=2)
    edge_margin: UnitInterval = 0.015  # a box this close to a tile's inner edge counts as cut
    # The 2 x 2 tiles that add candidates for small objects in an image of ordinary shape.
    grid_overlap: float = Field(default=1 / 3, ge=0, lt=1)
    grid_max_boxes: PositiveInt = 64
