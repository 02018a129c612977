"""Feature extraction from pixels, shared by training and inference."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from refexp.config.base import BaseConfig
from refexp.config.detectors import DetrConfig, TilingConfig
from refexp.config.vision import Pretrained
from refexp.errors import InputError
from refexp.modeling.backbones.base import INPUT_SIDE, Backbone, read_model_type, resize_image
from refexp.modeling.backbones.dinov2 import Dino
from refexp.modeling.backbones.siglip import Siglip
from refexp.modeling.backbones.vgg import Vgg
from refexp.modeling.detectors import owlvit
from refexp.modeling.detectors.base import Detector
from refexp.modeling.detectors.registry import COCO_DETECTORS, OPEN_DETECTORS, get_builder
from refexp.modeling.detectors.tiled import TiledDetector
from refexp.modeling.pretrained import get_shared_network, locate_model, pin_checksum, pin_revision
from refexp.records import Box
from refexp.structures.image_features import ImageFeatures
from refexp.structures.tiles import Tile, compute_grid_tiles, compute_strip_tiles

_BACKBONES: dict[str, type[Backbone]] = {"siglip": Siglip, "dinov2": Dino, "vgg16": Vgg}
_TILED_THUMBNAIL_SIDE = 3 * INPUT_SIDE  # keeps enough pixels of an object along the long axis
_BLANK_RANGE = 4  # out of 255: the range of JPEG noise on a flat color


class FeatureSpec(BaseConfig):
    """Identifies the networks that produced features. It is stored in caches and bundles."""

    backbone: Pretrained
    detector: Pretrained | None
    fingerprint: str
    open_detector: Pretrained | None = None
    open_detector_size: int = 0
    detr: DetrConfig = DetrConfig()
    tiling: TilingConfig = TilingConfig()


class Extractor:
    def __init__(
        self,
        backbone: Pretrained,
        detector: Pretrained | None,
        device: torch.device,
        open_detector: Pretrained | None = None,
        open_detector_size: int = 0,
    ) -> None:
        directory = locate_model(backbone)
        if (architecture := read_model_type(directory)) not in _BACKBONES:
            raise InputError(
                f"{backbone.name} is a {architecture}; a backbone is one of {', '.join(_BACKBONES)}"
            )
        self.device = device
        self.backbone = get_shared_network(_BACKBONES[architecture], directory, device)
        self.spec = FeatureSpec(
            backbone=pin_revision(backbone),
            detector=detector and pin_revision(detector),
            fingerprint=self.backbone.fingerprint,
            open_detector=pin_checksum(open_detector)
            if open_detector and self.backbone.aligned
            else None,
            open_detector_size=open_detector_size,
        )

    @classmethod
    def from_spec(cls, spec: FeatureSpec, device: torch.device) -> Extractor:
        extractor = cls(
            spec.backbone, spec.detector, device, spec.open_detector, spec.open_detector_size
        )
        if extractor.spec.fingerprint != spec.fingerprint:
            raise InputError(
                f"the weights found for {spec.backbone.name} ({extractor.spec.fingerprint}) "
                f"are not the ones that were trained on ({spec.fingerprint})"
            )
        extractor.spec = spec
        return extractor

    @cached_property
    def detector(self) -> Detector[Tensor]:
        if self.spec.detector is None:
            raise InputError("this model was trained without a detector")
        directory = locate_model(self.spec.detector)
        build = get_builder(COCO_DETECTORS, directory, "features.detector")
        return build(directory, self.device, self.spec)

    @cached_property
    def open_detector(self) -> TiledDetector:
        assert self.spec.open_detector is not None
        # The type is checked first, since an unsupported model lacks the other files.
        build = get_builder(
            OPEN_DETECTORS, locate_model(self.spec.open_detector), "features.open_detector"
        )
        directory = locate_model(self.spec.open_detector, owlvit.FILES)
        return TiledDetector(build(directory, self.device, self.spec), self.spec.tiling)

    @torch.no_grad()
    def __call__(
        self,
        images: Sequence[Image.Image],
        boxes: Sequence[Sequence[Box]],
        detect: Sequence[bool],
        detect_open: Sequence[bool] | None = None,
    ) -> list[ImageFeatures]:
        """Return each image's features. The tokens stay on the device.

        `boxes` is used only by a backbone of crops. `detect` selects the images for DETR, and
        `detect_open` those for the open-vocabulary detector (by default, all).
        """
        if not images:
            return []
        detections = [
            self._detect_coco_objects(image) if enabled else None
            for image, enabled in zip(images, detect, strict=True)
        ]
        crops = [_collect_crop_boxes(*row) for row in zip(images, boxes, detections, strict=True)]
        tokens, outputs = self.backbone.embed(images, crops), []
        for index, image in enumerate(images):
            tiles = compute_strip_tiles(image.size, self.spec.tiling)
            side = _TILED_THUMBNAIL_SIDE if tiles else INPUT_SIDE
            thumbnail = resize_image(image, (side, side))
            features = ImageFeatures(
                size=torch.tensor(image.size),
                blank=torch.tensor(_is_blank(thumbnail)),
                tokens=tokens[index].to(torch.float16, copy=True),
                crops=crops[index] if self.backbone.needs_boxes else None,
                detections=detections[index],
                thumbnail=torch.from_numpy(np.array(thumbnail)),
            )
            if tiles and not self.backbone.needs_boxes:
                features = self._embed_tiles(features, image, tiles)
            if self.spec.open_detector and (not detect_open or detect_open[index]):
                features = features.with_patches(self.open_detector.encode_image(image))
            outputs.append(features)
        return outputs

    @torch.no_grad()
    def extract_grid_tiles(self, image: Image.Image, features: ImageFeatures) -> ImageFeatures:
        """Return `features` with the patches and tokens of 2 x 2 tiles of `image`."""
        tiles = compute_grid_tiles(image.size, self.spec.tiling)
        features = features.with_patches(self.open_detector.encode_tiles(image, tiles))
        return self._embed_tiles(features, image, tiles).to(self.device)

    def _embed_tiles(
        self, features: ImageFeatures, image: Image.Image, tiles: Sequence[Tile]
    ) -> ImageFeatures:
        tokens = self.backbone.embed([image.crop(tile) for tile in tiles], ())
        return replace(
            features, tile_boxes=to_box_tensor(tiles), tile_tokens=torch.stack([*tokens]).half()
        )

    def _detect_coco_objects(self, image: Image.Image) -> Tensor:
        """Return (M, 6) on the CPU: pixel box, score and class."""
        return self.detector.encode_image(image).cpu() * torch.tensor([*image.size * 2, 1, 1])


def to_box_tensor(boxes: Sequence[Box]) -> Tensor:
    return torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4)


def _collect_crop_boxes(
    image: Image.Image, boxes: Sequence[Box], detections: Tensor | None
) -> Tensor:
    given = to_box_tensor([(0, 0, *image.size), *boxes])
    return given if detections is None else torch.cat([given, detections[:, :4]])


def _is_blank(image: Image.Image) -> bool:
    return bool(
        np.ptp(np.asarray(resize_image(image, (128, 128))), axis=(0, 1)).max() <= _BLANK_RANGE
    )
