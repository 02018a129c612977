"""OWLv2, through transformers. Unlike OWL-ViT, it pads an image to a square."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from refexp.devices import get_compute_dtype
from refexp.modeling.backbones.base import normalize_images, resize_image
from refexp.modeling.detectors.base import PatchDetector, build_patch_keys, convert_center_boxes
from refexp.modeling.detectors.owlvit import CLIP_MEAN_STD
from refexp.modeling.detectors.owlvit_text import build_clip_tokenizer
from refexp.modeling.pretrained import load_frozen
from refexp.structures.image_features import Patches

_TEXT_BATCH_SIZE = 128


class OwlV2(PatchDetector):
    def __init__(self, directory: Path, device: torch.device, side: int) -> None:
        self.device, self.dtype = device, get_compute_dtype(device)
        self.network = load_frozen("Owlv2ForObjectDetection", directory, device, torch.float32)
        config = self.network.config
        self.patch_size = config.vision_config.patch_size
        self.side = side - side % self.patch_size
        max_length = config.text_config.max_position_embeddings
        self.tokenizer = build_clip_tokenizer(directory, max_length)
        self.tokenizer.enable_padding(length=max_length, pad_id=0)

    @torch.no_grad()
    def encode_image(self, image: Image.Image) -> Patches:
        size = [max(1, round(self.side * length / max(image.size))) for length in image.size]
        canvas = Image.new("RGB", (self.side, self.side))  # black, as transformers' processor pads
        canvas.paste(resize_image(image, (size[0], size[1])))
        pixels = normalize_images([canvas], CLIP_MEAN_STD, self.device)
        # The heads stay in float32: bfloat16 would move a box by whole pixels.
        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            grid, _ = self.network.image_embedder(pixels, interpolate_pos_encoding=True)
        tokens, head = grid.flatten(1, 2).float(), self.network.class_head  # (1, T, C)
        boxes = self.network.box_predictor(tokens, grid, interpolate_pos_encoding=True)
        keys = build_patch_keys(
            head.dense0(tokens), head.logit_shift(tokens), head.logit_scale(tokens)
        )
        patches = Patches.from_grid(convert_center_boxes(boxes[0]), keys[0], tokens[0])

        scale = self.side / pixels.new_tensor(size)  # (2,) from the canvas to the image
        corners = patches.centers - self.patch_size / self.side / 2
        patches = patches._replace(
            boxes=(patches.boxes * scale.tile(2)).clamp(0, 1),
            centers=(patches.centers * scale).clamp(max=1),
        )
        return patches.select((corners * scale < 1 - 1e-4).all(1))  # those not wholly padding

    @torch.no_grad()
    def embed_queries(self, texts: Sequence[str]) -> Tensor:
        ids = torch.tensor([row.ids for row in self.tokenizer.encode_batch(list(texts))])
        model = self.network.owlv2
        # Attention is causal, so padding after a text needs no mask.
        vectors = [
            model.text_projection(model.text_model(batch.to(self.device)).pooler_output)
            for batch in ids.split(_TEXT_BATCH_SIZE)
        ]
        return F.normalize(torch.cat(vectors), dim=-1).cpu()
