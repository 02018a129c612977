"""DETR: candidate boxes for COCO's 80 classes."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights
from torchvision.ops import batched_nms
from torchvision.transforms.functional import normalize, to_tensor

from refexp.config.detectors import DetrConfig
from refexp.devices import get_compute_dtype, uses_onednn_kernels
from refexp.modeling.backbones.base import IMAGENET, resize_image
from refexp.modeling.detectors.base import Detections, convert_center_boxes
from refexp.modeling.layers.kernels import Int8Conv, PackedLinear, replace_layers
from refexp.modeling.pretrained import load_frozen, release_mapped_file

COCO_CLASSES: list[str] = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]  # by id
_BATCH_NORM_KEYS, _NORM_EPSILON = {"weight", "bias", "running_mean", "running_var"}, 1e-5


class Detr:
    def __init__(self, directory: Path, device: torch.device, config: DetrConfig) -> None:
        self.config, self.device, self.dtype = config, device, get_compute_dtype(device)
        self.network = load_frozen("DetrForObjectDetection", directory, device, torch.float32)
        # The convolutions are nearly all of the cost; box coordinates need full precision.
        self.convolutions = self.network.model.backbone
        _fold_batch_norms(self.convolutions)
        if uses_onednn_kernels(device):
            replace_layers(self.network, nn.Linear, PackedLinear)
            if self.dtype == torch.float32:
                replace_layers(self.convolutions, nn.Conv2d, _quantize_if_faster)
        self.convolutions.to(self.dtype, memory_format=torch.channels_last)
        release_mapped_file(self.network)
        self.convolutions.register_forward_hook(
            lambda _module, _inputs, maps: [(values.float(), mask) for values, mask in maps]
        )

    @torch.no_grad()
    def encode_image(self, image: Image.Image) -> Tensor:
        """Return detections (M, 6): normalized box, score and class, best first.

        Images are not batched, because padding changes the detections.
        """
        config, max_aspect = self.config, self.config.max_aspect_ratio
        aspect = min(max(image.width / image.height, 1 / max_aspect), max_aspect)
        sides = ((config.pixel_count * ratio) ** 0.5 for ratio in (aspect, 1 / aspect))
        width, height = (32 * round(side / 32) for side in sides)
        pixels = normalize(to_tensor(resize_image(image, (width, height))), *IMAGENET)[None]
        output = self.network(pixels.to(self.device, self.dtype, memory_format=torch.channels_last))
        scores, classes = output.logits[0].softmax(-1)[:, :-1].max(-1)
        boxes = convert_center_boxes(output.pred_boxes[0]).clamp(0, 1)
        keep = batched_nms(boxes, scores, classes, config.nms_iou)
        keep = keep[scores[keep] > config.min_score][: config.max_boxes]
        return torch.cat([boxes, scores[:, None], classes[:, None]], dim=1)[keep]

    def detect_objects(self, state: Tensor, queries: Sequence[str]) -> Detections:
        """A box scores zero for every query but the name of its COCO class."""
        class_ids = [
            COCO_CLASSES.index(query) if query in COCO_CLASSES else -1 for query in queries
        ]
        return Detections(
            state[:, :4], state[:, 4:5] * (state[:, 5:] == state.new_tensor(class_ids))
        )


def _fold_batch_norms(network: nn.Module) -> None:
    """A frozen batch norm only scales and shifts, which the convolution before it can do."""
    for parent in list(network.modules()):
        for (_, layer), (name, next_layer) in pairwise(list(parent.named_children())):
            if (
                isinstance(layer, nn.Conv2d)
                and (norm := next_layer.state_dict()).keys() == _BATCH_NORM_KEYS
            ):
                layer.weight, layer.bias = nn.utils.fuse_conv_bn_weights(
                    *(layer.weight, layer.bias, norm["running_mean"], norm["running_var"]),
                    *(_NORM_EPSILON, norm["weight"], norm["bias"]),
                )
                parent.set_submodule(name, nn.Identity())


def _quantize_if_faster(layer: nn.Conv2d) -> nn.Module:
    """Quantize `layer`, unless its input is signed (pixels) or it is too small to gain speed."""
    is_faster = layer.in_channels > 3 and layer.weight[:, 0].numel() >= 512
    return Int8Conv(layer) if is_faster else layer
