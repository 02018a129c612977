"""Compare CUDA's results with the CPU's, and time extraction, training and inference on both.

python -m benchmarks.gpu

It downloads nothing: the networks have random weights, and the images are the built-in scenes.
Every trainer takes real steps, so each backward pass runs. For steadier timings, raise --images and
--steps. With --device cpu, it compares the processor's fast path with float32.
"""

import os
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
import typer
from torch import Tensor

import refexp
from benchmarks import stand_ins
from refexp.config import Config
from refexp.data.dataset import open_dataset
from refexp.modeling.detectors.open_vocabulary import OPEN
from refexp.modeling.extraction.store import FeatureStore
from refexp.modeling.segmenters import sam
from refexp.stages.registry import STAGES_BY_NAME, get_stages_through
from refexp.stages.run import run_stage

MIN_COSINE = 0.98  # between the two devices' tokens
MAX_PROBABILITY_CHANGE = 0.1
_TRAINERS = ("classes", "parser", "proposals", "composer", "reward", "joint", "mil")
_MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12}
_PARSER_LAYERS = 2  # of six, as validating the parser would otherwise take most of the time

Seconds = dict[str, list[float]]


@contextmanager
def record_time(name: str, seconds: Seconds) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds[name].append(time.perf_counter() - started)


def build_config(directory: Path, images: int, steps: int, layers: int) -> Config:
    """Save random pretrained networks in `directory`, and return settings that train on them."""
    depth = {"num_hidden_layers": layers}
    stand_ins.save_random_siglip(directory / "siglip", depth, image_size=224)
    stand_ins.save_random_owl(directory / "owl", depth, image_size=336)
    bert = _MINILM | {"num_hidden_layers": _PARSER_LAYERS}
    stand_ins.save_random_bert(directory / "bert", bert, stand_ins.list_grammar_words())
    (directory / "scenes.yaml").write_text(f"{{train: {images}, val: 4, test: 4}}")
    backbone = {"name": str(directory / "siglip")}
    settings: dict[str, dict[str, object]] = {
        "prepare": {"data": directory / "scenes.yaml"},
        "start": {"model": "scratch"},
        "features": {
            "backbone": backbone,
            "detect": "never",
            "open_detector_size": 336,  # as many patches as the real one has
            "open_detector": {"name": str(directory / "owl")},
        },
        "vocabulary": {"text_tower": backbone},
        **{stage: {"steps": steps} for stage in _TRAINERS},
    }
    settings["parser"] |= {"retrain": True, "batch_images": 32, "layers": _PARSER_LAYERS}
    settings["parser"]["encoder"] = {"name": str(directory / "bert")}
    return Config.model_validate(settings)


def train_on_device(device: str, config: Config, root: Path, seconds: Seconds) -> None:
    os.environ["REFEXP_DEVICE"] = device
    for stage in get_stages_through("bundle"):
        if stage.name != "validate":
            with record_time(stage.name, seconds):
                run_stage(stage, config, root)
    for name in _TRAINERS:  # a stage with nothing to train would pass in silence
        curves = root / STAGES_BY_NAME[name].output / "curves.csv"
        assert len(curves.read_text().splitlines()) > 2, f"{name} took no step"


def run_inference(device: str, run: Path, seconds: Seconds) -> tuple[Tensor, Tensor]:
    """Every candidate's probability for every test phrase, and SAM's tokens of one image."""
    model, probabilities = refexp.load(run / "bundle", device=device, candidates=OPEN), []
    for record in open_dataset(run / "dataset").split("test"):
        phrases = [phrase.text for phrase in record.phrases]
        with record_time("answering an image", seconds):
            scene = model.encode(record.image, [region.box for region in record.regions])
            matches = scene.find_all(phrases)
            scene.describe()
        with record_time("with its own boxes", seconds):
            model.encode(record.image).find(phrases[0])
        with record_time("with one box", seconds):  # whose products have a shape of their own
            matches.append(model.encode(record.image, scene.boxes[:1]).find(phrases[0]))
        with record_time("a mask", seconds):
            scene.mask(0)
        with record_time("a 5:1 panorama", seconds):
            model.encode(scene.image.resize((1600, 320))).find(phrases[0])
        probabilities += [
            c.probability for m in matches for c in sorted(m.ranking, key=lambda c: c.index)
        ]
    return torch.tensor(probabilities), model.sam().embed(scene.image)[-1].cpu()


def compute_mean_cosine(actual: Tensor, expected: Tensor) -> float:
    """Return the mean cosine similarity over tokens, whose channels are the second dimension."""
    # Random weights can give tokens too small for the usual guard against dividing by zero.
    return torch.cosine_similarity(actual.double(), expected.double(), eps=1e-30).mean().item()


def main(device: str = "cuda", images: int = 12, steps: int = 4, layers: int = 12) -> None:
    device_seconds: Seconds = defaultdict(list)
    reference_seconds: Seconds = defaultdict(list)
    with TemporaryDirectory() as temporary:
        directory = Path(temporary)
        config = build_config(directory, images, steps, layers)
        stand_ins.save_random_sam(directory / "sam")
        device_run, reference_run = directory / "fast", directory / "plain"
        with patch.object(sam, "locate_model", lambda _: directory / "sam"):
            train_on_device(device, config, device_run, device_seconds)
            probabilities, sam_tokens = run_inference(device, device_run, device_seconds)
            os.environ["REFEXP_PRECISION"] = "float32"
            train_on_device("cpu", config, reference_run, reference_seconds)
            # Both devices answer with the same weights.
            reference_probabilities, reference_sam = run_inference(
                "cpu", device_run, reference_seconds
            )

        stores = [FeatureStore(run / "features") for run in (device_run, reference_run)]
        records = open_dataset(device_run / "dataset").records
        cosines = {"SAM": compute_mean_cosine(sam_tokens, reference_sam)} | {
            network: min(
                compute_mean_cosine(*(getattr(s[r.id], name) for s in stores)) for r in records
            )
            for network, name in (("SigLIP", "tokens"), ("OWL-ViT", "patch_tokens"))
        }
    print(f"{'median seconds':<20}{device:>10}{'cpu, float32':>14}")
    for name, seconds in device_seconds.items():
        median, reference_median = map(statistics.median, (seconds, reference_seconds[name]))
        print(f"{name:<20}{median:>10.2f}{reference_median:>14.2f}")
    max_change = (probabilities - reference_probabilities).abs().max().item()
    print("lowest token cosines:", ", ".join(f"{k} {v:.4f}" for k, v in cosines.items()))
    print(f"largest change in a probability: {max_change:.4f}")
    passed = all(value >= MIN_COSINE for value in cosines.values())
    sys.exit(0 if passed and max_change <= MAX_PROBABILITY_CHANGE else 1)


if __name__ == "__main__":
    typer.run(main)
