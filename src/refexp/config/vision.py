"""Settings of the stages that run pretrained networks."""

from typing import Literal

from pydantic import Field, PositiveInt

from refexp.config.base import BaseConfig


class Pretrained(BaseConfig):
    """A model on the Hugging Face hub, or a directory in that layout."""

    name: str
    revision: str | None = None  # by default, the one that this release was tested with
    sha256: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")  # refuses other weights


MINILM = "sentence-transformers/all-MiniLM-L6-v2"
OWL = "google/owlvit-base-patch32"
SIGLIP = "google/siglip2-base-patch16-224"


class StartConfig(BaseConfig):
    model: str = "starter"  # "starter", "scratch", or a bundle's directory


class FeaturesConfig(BaseConfig):
    backbone: Pretrained = Pretrained(name=SIGLIP)
    detector: Pretrained = Pretrained(name="facebook/detr-resnet-50")
    # Finds any noun. It needs a backbone with a text tower, and is skipped for any other.
    open_detector: Pretrained | None = Pretrained(name=OWL)
    open_detector_size: PositiveInt = 672  # pixels a side
    # "auto" skips the detector when the dataset's categories are mostly not COCO's.
    # "held_out" skips it on training images, since a crop backbone runs once for every box.
    detect: Literal["auto", "always", "held_out", "never"] = "auto"
    batch_size: PositiveInt = 8


class VocabularyConfig(BaseConfig):
    text_tower: Pretrained | None = Pretrained(
        name=SIGLIP
    )  # None: train word embeddings from scratch
    # Uses of a word before the speaker may say it. None: 3, or 1 with under 2,000 phrases.
    min_count: PositiveInt | None = None
    may_say: tuple[str, ...] = ()  # exceptions to the built-in list of insults
    never_say: tuple[str, ...] = ()  # additions to it
