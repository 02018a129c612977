"""Extra candidates for small objects, from 2 x 2 tiles of an image of ordinary shape."""

from PIL import Image
from torch import Tensor

from refexp.modeling.detectors.open_vocabulary import OpenDetector
from refexp.modeling.extraction.extractor import Extractor
from refexp.structures.candidates import Candidates
from refexp.structures.image_features import ImageFeatures


def propose_tile_candidates(
    extractor: Extractor,
    detector: OpenDetector,
    image: Image.Image,
    features: ImageFeatures,
    existing_boxes: Tensor,
) -> tuple[ImageFeatures, Candidates]:
    """Return a block of candidates, and the features from which to encode them.

    No candidate duplicates one of `existing_boxes` (N, 4), in pixels, and none depends on a
    phrase. The block is empty if `features` are of a blank or an already tiled image. Otherwise
    it costs four passes of the detector and of the backbone.
    """
    if features.blank or features.tile_boxes is not None:
        return features, detector.propose_extra(features, existing_boxes, max_count=0)
    tile_features = extractor.extract_grid_tiles(image, features)
    max_count = extractor.spec.tiling.grid_max_boxes
    return tile_features, detector.propose_extra(tile_features, existing_boxes, max_count)
