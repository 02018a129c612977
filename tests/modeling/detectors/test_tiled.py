"""Tile layout, merging of tiles' patches, and pooling from tiles."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage import data
from torch.testing import assert_close
from torchvision.ops import box_iou

import refexp
from refexp.config.detectors import TilingConfig
from refexp.config.vision import Pretrained
from refexp.modeling.detectors.base import PatchDetector
from refexp.modeling.detectors.open_vocabulary import OpenDetector
from refexp.modeling.detectors.tile_candidates import propose_tile_candidates
from refexp.modeling.detectors.tiled import TiledDetector
from refexp.modeling.extraction.extractor import Extractor
from refexp.structures.image_features import Patches
from refexp.structures.tiles import compute_grid_tiles, compute_strip_tiles

CPU, CONFIG = torch.device("cpu"), TilingConfig()
sides = st.integers(1, 20_000)


class BoundingBoxDetector(PatchDetector):
    """Has one patch, whose box bounds the nonzero pixels, or else is the whole input."""

    def encode_image(self, image):
        box = torch.tensor([image.getbbox() or (0, 0, *image.size)]) / torch.tensor(image.size * 2)
        return Patches.from_grid(box, torch.zeros(1, 2), torch.zeros(1, 2))

    def embed_queries(self, texts):
        return torch.ones(len(texts), 1)


@given(sides, sides)
def test_strip_tiles_cover_image_with_overlap(width, height):
    tiles = compute_strip_tiles((width, height), CONFIG)
    if max(width, height) < CONFIG.min_aspect_ratio * min(width, height):
        assert tiles == []
        return
    axis = int(height > width)
    assert 2 <= len(tiles) <= CONFIG.max_tiles
    assert tiles[0][:2] == (0, 0) and tiles[-1][2:] == (width, height)
    for previous, tile in pairwise(tiles):
        span = tile[axis + 2] - tile[axis]
        assert previous[axis + 2] - tile[axis] >= CONFIG.overlap * span - 1
        assert len(tiles) == CONFIG.max_tiles or span <= 2 * min(width, height) + 1


def test_grid_tiles_overlap():
    expected = [(0, 0, 600, 300), (400, 0, 1000, 300), (0, 200, 600, 500), (400, 200, 1000, 500)]
    assert compute_grid_tiles((1000, 500), CONFIG) == expected


@given(st.integers(0, 1199), st.integers(1, 700), st.booleans())
def test_object_is_detected_whole_at_any_position(start, length, is_tall):
    box, size = (start, 20, min(start + length, 1200), 70), (1200, 100)
    if is_tall:
        box, size = (box[1], box[0], box[3], box[2]), size[::-1]
    image = Image.new("L", size)
    image.paste(255, box)

    patches = TiledDetector(BoundingBoxDetector(), CONFIG).encode_image(image)

    # Every fragment is dropped, and so is the box of each empty tile.
    pixel_boxes = patches.boxes * torch.tensor(size * 2)
    assert len(pixel_boxes)
    np.testing.assert_allclose(pixel_boxes, [box] * len(pixel_boxes), atol=0.01)


def test_tile_is_scored_and_pooled_like_its_crop(open_model, open_run):
    image = Image.fromarray(np.tile(data.coffee()[::3, ::3], (1, 4, 1)))
    tile = compute_strip_tiles(image.size, CONFIG)[2]
    extractor, offset = open_model.extractor, torch.tensor(tile[:2] * 2)
    tiled, cropped = extractor([image, image.crop(tile)], [[], []], [False, False])

    box = cropped.denormalize_boxes(torch.tensor([[0.4, 0.2, 0.6, 0.9]]))
    assert_close(
        extractor.backbone.pool(tiled, box + offset),
        extractor.backbone.pool(cropped, box),
        atol=0.02,
        rtol=0,
    )

    config = open_model.bundle.manifest.proposal_filter
    detector = OpenDetector.open(open_run / "bundle", config, CPU)
    actual, expected = map(detector.predict_dense, (tiled, cropped))
    rows = (tiled.patches.windows[:, 0] * image.width).round() == tile[0]
    crop_rows = torch.cdist(actual.keys[rows], expected.keys).argmin(1)
    assert rows.sum() > 4
    assert_close(actual.classes[rows], expected.classes[crop_rows], atol=1e-3, rtol=0)


def test_box_wider_than_any_tile_is_pooled_from_whole_image(tiny_backbone):
    extractor = Extractor(Pretrained(name=str(tiny_backbone)), None, CPU)
    (features,) = extractor([Image.fromarray(data.coffee()).resize((900, 100))], [[]], [False])
    box = torch.tensor([[100.0, 0, 800, 100]])
    expected = extractor.backbone.pool_grid(features.tokens, features.normalize_boxes(box))
    assert_close(extractor.backbone.pool(features, box), expected)


@pytest.mark.parametrize(("size", "adds_boxes"), [((300, 200), True), ((900, 100), False)])
def test_tile_candidates_add_only_new_boxes(open_model, open_run, size, adds_boxes):
    image, config = Image.fromarray(data.coffee()).resize(size), open_model.bundle.manifest
    detector = OpenDetector.open(open_run / "bundle", config.proposal_filter, CPU)
    (features,) = open_model.extractor([image], [[]], [False])
    arguments = (open_model.extractor, detector, image, features)
    existing = detector.propose(features).boxes

    _, block = propose_tile_candidates(*arguments, existing)
    _, second_block = propose_tile_candidates(*arguments, torch.cat([existing, block.boxes]))

    assert bool(len(block)) == adds_boxes and len(block) <= CONFIG.grid_max_boxes
    assert not (box_iou(second_block.boxes, torch.cat([existing, block.boxes])) > 0.7).any()


@pytest.mark.parametrize("is_tall", [False, True])
def test_starter_finds_object_in_panorama(is_tall):
    photograph = Image.fromarray(data.coffee()).resize((300, 200))
    size, (x, y) = ((300, 1500), (0, 900)) if is_tall else ((1200, 200), (700, 0))
    image = Image.fromarray(data.gravel()).convert("RGB").resize(size)
    image.paste(photograph, (x, y))

    match = refexp.load().encode(image).find("the cup")

    cup_box = torch.tensor([[85.0 + x, 8 + y, 206 + x, 150 + y]])
    assert match.box and box_iou(torch.tensor([match.box]), cup_box) > 0.5
