"""Every speed target, measured beside the peers in one run, on a dataset's test photographs.

python -m benchmarks.speed DATA
"""

import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import typer
from torchvision.ops import box_iou

import refexp
from benchmarks import load
from benchmarks.speed.timing import Contender, Timings
from refexp.checkpoint.bundle import STARTER, Bundle
from refexp.config.data import PrepareConfig
from refexp.config.loading import load_config
from refexp.config.vision import SIGLIP
from refexp.data.dataset import Dataset, write_dataset
from refexp.data.reading import read_data
from refexp.language.en.lexicon import get_section_entries
from refexp.modeling.text.embeddings import NameEmbeddings
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.records import Record
from refexp.serving.background import run_server
from refexp.stages.registry import STAGES_BY_NAME
from refexp.stages.run import run_stage
from refexp.text import tokenize

OWL, FLORENCE, DINO = "OWL-ViT", "Florence-2-base, random weights", "Grounding DINO-T, likewise"
OWL_AGAIN = "OWL-ViT, image embedding reused"
OPEN, GIVEN, PROPOSED = "new photograph", "boxes given", "our own proposals"
AGAIN, DESCRIBE, CROWD = "another phrase", "describing 10 boxes", "1,000 boxes, 256 phrases"
NEW_WORDS, LABEL, MASK, MASK_AGAIN = "two new words", "labelling", "first mask", "another mask"
EXTRACT, CROPS, FLOAT32_CROPS = "features of 8 images", "VGG-16 crops", "VGG-16 crops in float32"
OWL_AVX2, OPEN_AVX2, GIVEN_AVX2 = (f"{name}, AVX2" for name in (OWL, OPEN, GIVEN))
TARGETS = (  # benchmark, baseline, required speedup
    (OPEN, OWL, 3),
    (OPEN, FLORENCE, 3),
    (OPEN, DINO, 3),
    (GIVEN, OWL, 3),
    (OPEN_AVX2, OWL_AVX2, 2),
    (GIVEN_AVX2, OWL_AVX2, 2),
    (PROPOSED, OWL, 6),
    (AGAIN, OWL, 25),
    (AGAIN, OWL_AGAIN, 1),
    (NEW_WORDS, OWL, 10),
    (DESCRIBE, OWL, 4),
    (LABEL, OWL, 1.5),
    (MASK, OWL, 2),
    (MASK_AGAIN, OWL, 20),
    (CROWD, OWL, 0.1),
    (EXTRACT, CROPS, 15),
    (EXTRACT, FLOAT32_CROPS, 15),
    ("joint epoch", "joint epoch, row by row", 3),
    ("MIL scoring", "MIL scoring, row by row", 3),
    ("refexp find", "OWL-ViT script", 2),
)
SLOW_RUNS = 3  # of whatever takes many seconds
TRAINING_IMAGES = 48
AVX2 = {  # holds torch and its libraries to the instructions of an older processor
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "REFEXP_PRECISION": "int8",
}
VGG = "timm/vgg16.tv_in1k"


def time_inference(timings: Timings, records: Sequence[Record], timed: int) -> list[str]:
    from benchmarks.speed import peers, starter_model

    known = Vocabulary.open(Bundle.open(STARTER).directory)
    known_phrases = [
        [p.text for p in r.phrases if all(w in known for w in tokenize(p.text))] for r in records
    ]
    many = (256 * [text for texts in known_phrases for text in texts])[:256]
    stored = {
        *known.words,
        *NameEmbeddings.open(Bundle.open(STARTER).directory, torch.device("cpu")).names,
    }
    rare = sorted(
        noun for noun in get_section_entries("thing", "animal") - stored if noun.isalpha()
    )
    hits: dict[str, list[bool]] = {OWL: [], "refexp": [], PROPOSED: []}
    with (
        Contender(peers.OwlVit) as owl,
        Contender(peers.Florence) as florence,
        Contender(peers.GroundingDino) as dino,
        Contender(starter_model.Starter) as starter,
        Contender(starter_model.Starter) as labeler,
        Contender(starter_model.Starter, "proposals") as proposer,
    ):
        queries = [
            (record, texts) for record, texts in zip(records, known_phrases, strict=True) if texts
        ]
        for number, (record, texts) in enumerate(queries[: timed + 1]):
            image, boxes = record.image, [region.box for region in record.regions]
            timings.measure(OWL, owl, "find", image, texts[0])
            timings.measure(OPEN, starter, "find", image, texts[0])
            timings.measure(GIVEN, starter, "find", image, texts[len(texts) // 2], boxes)
            timings.measure(PROPOSED, proposer, "find", image, texts[0])
            timings.measure(AGAIN, starter, "find_again", image, texts[-1])
            timings.measure(OWL_AGAIN, owl, "find_again", image, texts[-1])
            # No word repeats, as the model caches word embeddings.
            timings.measure(
                NEW_WORDS, starter, "find_again", image, f"the {rare.pop()} {rare.pop()}"
            )
            timings.measure(DESCRIBE, starter, "describe", image, boxes)
            timings.measure(LABEL, labeler, "label", image, boxes)
            timings.measure(MASK, labeler, "mask", image, boxes, 0)
            timings.measure(MASK_AGAIN, labeler, "mask", image, boxes, 1)
            if number <= SLOW_RUNS:
                timings.measure(FLORENCE, florence, "find", image, texts[0])
                timings.measure(DINO, dino, "find", image, texts[0])
        for record in records[: SLOW_RUNS + 1]:
            timings.measure(CROWD, starter, "crowd", record.image, many, [])
        for record in records:
            phrases = [phrase for phrase in record.phrases if phrase.target is not None]
            gt_boxes = torch.tensor([record.regions[phrase.target].box for phrase in phrases])
            for name, contender in ((OWL, owl), ("refexp", starter), (PROPOSED, proposer)):
                predicted_boxes = contender.call(
                    "best_boxes", record.image, [p.text for p in phrases]
                )[0]
                hits[name] += (
                    box_iou(torch.tensor(predicted_boxes), gt_boxes).diagonal() >= 0.5
                ).tolist()
    with (
        Contender(peers.OwlVit, **AVX2) as owl,
        Contender(starter_model.Starter, **AVX2) as starter,
    ):
        for record, texts in queries[: timed + 1]:
            image, boxes = record.image, [region.box for region in record.regions]
            timings.measure(OWL_AVX2, owl, "find", image, texts[0])
            timings.measure(OPEN_AVX2, starter, "find", image, texts[0])
            timings.measure(GIVEN_AVX2, starter, "find", image, texts[len(texts) // 2], boxes)
    return [f"{n}: {sum(h) / len(h):.1%} of {len(h)} phrases right" for n, h in hits.items()]


def time_extraction(timings: Timings, records: Sequence[Record]) -> None:
    from benchmarks.speed.starter_model import Extraction

    with (
        Contender(Extraction, SIGLIP) as siglip,
        Contender(Extraction, VGG) as vgg,
        Contender(Extraction, VGG, "float32") as vgg_float32,
    ):
        for start in range(0, len(records), 8)[: SLOW_RUNS + 3]:
            for name, contender in ((EXTRACT, siglip), (CROPS, vgg), (FLOAT32_CROPS, vgg_float32)):
                timings.measure(name, contender, "extract", records[start : start + 8])


def time_training(timings: Timings, dataset: Dataset) -> None:
    from benchmarks.speed.literal import Training

    records = dataset.split("train")[:TRAINING_IMAGES] + dataset.split("val")[:1]
    with TemporaryDirectory() as temporary:
        run, config = Path(temporary), load_config(None, ["proposals.steps=1"])
        write_dataset(replace(dataset, records=records), run / "dataset")
        for name in ("start", "features", "proposals"):
            run_stage(
                STAGES_BY_NAME[name],
                config,
                run,
                vocabulary=Bundle.open(STARTER).directory,
                classes=Bundle.open(STARTER).directory,
            )
        with (
            Contender(Training, run, Bundle.open(STARTER).directory) as shared,
            Contender(Training, run, Bundle.open(STARTER).directory) as rows,
        ):
            for image in range(TRAINING_IMAGES // 2):
                actual = timings.measure("MIL scoring", shared, "score_pairs", False, image)
                expected = timings.measure(
                    "MIL scoring, row by row", rows, "score_pairs", True, image
                )
                torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
            for number in range(3 * SLOW_RUNS + 1):
                timings.measure("joint epoch", shared, "epoch", False, number)
                timings.measure("joint epoch, row by row", rows, "epoch", True, number)


def time_commands(timings: Timings, image: Path) -> None:
    lines = {
        "refexp --help": ["refexp", "--help"],
        "refexp find": ["refexp", "find", image, "the man on the left"],
        "OWL-ViT script": ["benchmarks.speed.peers", image, "the man on the left"],
    }
    for _ in range(SLOW_RUNS + 1):
        for name, line in lines.items():
            started = time.perf_counter()
            subprocess.run([sys.executable, "-m", *line], check=True, capture_output=True)
            timings.seconds[name].append(time.perf_counter() - started)


def time_serving(records: Sequence[Record]) -> list[str]:
    images = [record.image.read_bytes() for record in records if record.image]
    with run_server("--endpoint=comprehension") as server:
        lines = load.overhead(refexp.load(), server, images, len(images))
        before = max(load.megabytes(server))
        load.Question(images[0], "the left armadillo", None).over_http(server)
        after = max(load.megabytes(server))
    return [*lines, f"a worker holds {before:,} MB, and {after:,} MB with the text tower"]


def main(data: Path, timed: int = 20, scored: int = 100, papers: bool = False) -> None:
    """With --papers, extraction and training are also timed against the papers' recipes."""
    dataset, timings = read_data(PrepareConfig(data=data)), Timings()
    records = dataset.split(dataset.splits[-1])[:scored]
    notes = time_inference(timings, records, timed)
    if papers:
        time_extraction(timings, records)
        time_training(timings, dataset)
    time_commands(timings, records[0].image)
    notes += time_serving(records[: 2 * timed])
    print(*timings.format_rows(), sep="\n", end="\n\n")
    for name, peer, target in (row for row in TARGETS if row[0] in timings.seconds):
        ratio = timings.get_median(peer) / timings.get_median(name)
        verdict = "met" if ratio >= target else "SHORT"
        print(f"{name:<26}{ratio:>7.2f} x {peer:<34}target {target:<5}{verdict}")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    typer.run(main)
