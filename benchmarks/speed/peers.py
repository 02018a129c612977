"""The peers, through transformers with its default settings."""

import sys
from collections.abc import Callable

import torch
import transformers
from PIL import Image

OWL = "google/owlvit-base-patch32"


class OwlVit:
    def __init__(self) -> None:
        self.pipeline = transformers.pipeline("zero-shot-object-detection", OWL)

    def find(self, image: object, phrase: str) -> Callable:
        return lambda: self.pipeline(str(image), candidate_labels=[phrase], threshold=0, top_k=1)

    def find_again(self, image: object, phrase: str) -> Callable:
        """With the image's embedding reused, as ours is."""
        model, pil_image = self.pipeline.model, Image.open(image).convert("RGB")
        with torch.no_grad():
            pixels = self.pipeline.image_processor(pil_image, return_tensors="pt")
            patches = model.image_embedder(**pixels)[0].flatten(1, 2)

        @torch.no_grad()
        def run_model() -> int:
            words = self.pipeline.tokenizer([phrase], truncation=True, return_tensors="pt")
            query = model.owlvit.text_projection(model.owlvit.text_model(**words).pooler_output)
            return int(model.class_predictor(patches, query[None])[0].argmax())

        return run_model

    def best_boxes(self, image: str, phrases: list[str]) -> Callable:
        """For accuracy: what `find` gives for each phrase, from one pass over the image."""
        pil_image = Image.open(image).convert("RGB")
        pixels = self.pipeline.image_processor(pil_image, return_tensors="pt")
        words = self.pipeline.tokenizer(phrases, padding=True, truncation=True, return_tensors="pt")

        @torch.no_grad()
        def run_model() -> list[list[float]]:
            output = self.pipeline.model(**pixels, **words)
            center, size = output.pred_boxes[0, output.logits[0].argmax(0)].chunk(2, dim=1)
            corners = torch.cat([center - size / 2, center + size / 2], dim=1)
            return (corners * torch.tensor(pil_image.size * 2)).tolist()

        return run_model


class Florence:
    """Florence-2-base with random weights. One pass, where a real answer needs a few more."""

    def __init__(self) -> None:
        text = {"model_type": "bart", "vocab_size": 51328, "d_model": 768}
        for half in ("encoder", "decoder"):
            text |= {f"{half}_layers": 6, f"{half}_attention_heads": 12, f"{half}_ffn_dim": 3072}
        vision = {"embed_dim": [128, 256, 512, 1024], "projection_dim": 768}
        config = transformers.Florence2Config(text_config=text, vision_config=vision)
        self.network = transformers.Florence2ForConditionalGeneration(config).eval()

    def find(self, image: object, phrase: str) -> Callable:
        inputs = {
            "pixel_values": torch.randn(1, 3, 768, 768),
            "input_ids": torch.tensor([[self.network.config.image_token_id] * 577 + [100] * 12]),
            "decoder_input_ids": torch.tensor([[2]]),
        }
        return torch.no_grad()(lambda: self.network(**inputs).logits.shape)


class GroundingDino:
    """Grounding DINO-T with random weights, at the size that its processor gives a photograph."""

    def __init__(self) -> None:
        config = transformers.GroundingDinoConfig()
        self.network = transformers.GroundingDinoForObjectDetection(config).eval()

    def find(self, image: object, phrase: str) -> Callable:
        inputs = {
            "pixel_values": torch.randn(1, 3, 800, 1066),
            "input_ids": torch.tensor([[101, 2187, 2158, 1012, 102]]),
        }
        return torch.no_grad()(lambda: self.network(**inputs).logits.shape)


if __name__ == "__main__":  # a script that loads OWL-ViT and asks once
    print(OwlVit().find(*sys.argv[1:])())
