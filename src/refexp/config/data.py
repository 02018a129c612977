"""Settings of the stages that read and check data."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from refexp.config.base import BaseConfig


class PrepareConfig(BaseConfig):
    data: Path = Path("scenes.yaml")
    # The only format to look for in `data`; "images" reads a directory of unlabelled images.
    format: str | None = None
    # The directory that image paths are relative to, if it is not the format's default.
    images: Path | None = None
    # "keep" trains on annotations whose photograph is absent, and leaves them out of evaluation.
    missing_images: Literal["error", "keep"] = "error"
    # The COCO annotation field, table column or Label Studio text area that holds the phrases.
    phrase_field: str | None = None
    # Marks every phrase as written by a model, for data that does not record its author.
    model_labelled: bool = False
    # Whether a box marked as a crowd stays one. "auto" ignores the mark if every box has it.
    crowds: Literal["auto", "keep", "objects"] = "auto"
    # Which `refs(NAME).p` to read where a directory has several; by default unc, then umd.
    split_by: str | None = None
    # The text encoding of tables, text, JSON and XML files.
    encoding: str = "utf-8-sig"
    # Fractions of the images for a split that the data does not have.
    val_fraction: float = Field(default=0.15, gt=0, lt=0.5)
    test_fraction: float = Field(default=0.15, gt=0, lt=0.5)
    split_seed: int = 0
