"""The OWL-ViT implementation, compared with that of transformers."""

import pytest
import torch
from PIL import Image
from skimage import data
from torch.testing import assert_close
from torchvision.ops import box_convert
from torchvision.transforms.functional import normalize, to_tensor
from transformers import CLIPTokenizer, OwlViTForObjectDetection
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from refexp.modeling.composer.candidate_features import compute_patch_logits
from refexp.modeling.detectors.owlvit import OwlVit

CPU = torch.device("cpu")
TEXTS = ["cup", "a red bicycle", "x", "a text with more letters than there are positions"]


@torch.no_grad()
def run_transformers(directory, image):
    """Each patch's logits for TEXTS, and its box."""
    pixels = normalize(to_tensor(image), OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)[None]
    tokenizer = CLIPTokenizer.from_pretrained(directory, pad_token="!")
    texts = tokenizer(TEXTS, padding="max_length", truncation=True, max_length=16)
    network = OwlViTForObjectDetection.from_pretrained(directory).eval()
    output = network(
        pixel_values=pixels,
        interpolate_pos_encoding=True,
        **{name: torch.tensor(texts[name]) for name in ("input_ids", "attention_mask")},
    )
    return output.logits[0], box_convert(output.pred_boxes[0], "cxcywh", "xyxy").clamp(0, 1)


@pytest.mark.parametrize("side", [128, 96])  # its own size, and another
@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-4), ("int8", 0.05), ("", 0.05)])
def test_logits_and_boxes_match_transformers(tiny_owl, monkeypatch, side, precision, error):
    monkeypatch.setenv("REFEXP_PRECISION", precision)
    image = Image.fromarray(data.astronaut()).resize((side, side))
    owl = OwlVit(tiny_owl, CPU, side)
    patches, (logits, boxes) = owl.encode_image(image), run_transformers(tiny_owl, image)

    # Patches and texts differ by a hundred times float32's tolerance, or any would pass.
    assert logits.std(0).min() > 0.2 and logits.std(1).mean() > 0.04
    assert_close(
        compute_patch_logits(patches.keys, owl.embed_queries(TEXTS)), logits, atol=4 * error, rtol=0
    )
    assert_close(patches.boxes, boxes, atol=error / 10, rtol=0)


def test_query_embedding_is_independent_of_batch(tiny_owl):
    owl = OwlVit(tiny_owl, CPU, 96)
    alone = torch.cat([owl.embed_queries([text]) for text in TEXTS])
    assert_close(owl.embed_queries(TEXTS * 70), alone.repeat(70, 1))
    assert_close(alone.norm(dim=1), torch.ones(len(TEXTS)))
