"""A model with an open detector and a verifier, through the real TorchServe in each mode."""

import os
from dataclasses import asdict

import pytest

import refexp
from benchmarks.tolerance import approximate_floats
from refexp.config.calibration import CalibrateConfig, DataSubset
from refexp.results import MODES, serialize_matches
from refexp.serving.background import run_server
from refexp.stages.calibrate import calibrate_bundle
from tests.serving.client import BOXES, post_fields, read_metric, wait_until

slow = pytest.mark.skipif(
    not os.environ.get("REFEXP_TEST_SLOW"), reason="set REFEXP_TEST_SLOW; it starts another server"
)

PHRASES = ["the red circle", "the closed square", "the star on the left"]
LABELS, SCORES = ["circle", "square", "star"], [0.9, 0.2, 0.6]


@pytest.fixture(scope="module")
def bundle(open_model, open_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("calibrated")
    config = CalibrateConfig(
        weights_from=(DataSubset(split="train", max_images=2),),
        thresholds_from=DataSubset(split="val", max_images=1),
        steps=2,
        batch_phrases=4,
    )
    calibrate_bundle(config, open_model.bundle, open_run / "dataset", directory)
    return directory / "bundle"


def find_in_process(model, image, **candidates):
    scene = model.encode(image, **candidates)
    return approximate_floats(serialize_matches(model.id, scene.size, scene.find_all(PHRASES)))


@pytest.mark.parametrize("mode", ["accurate", pytest.param("fast", marks=slow)])
def test_phrases_scores_and_classes_match_python_with_and_without_cache(bundle, photos, mode):
    image, models = photos[0], {name: refexp.load(bundle, mode=name) for name in MODES}
    labeled = {"boxes": BOXES, "labels": LABELS}
    candidate_sets = [{}, {}, labeled, labeled | {"scores": SCORES}]
    expected = [find_in_process(models[mode], image, **fields) for fields in candidate_sets]
    [other_model] = [model for name, model in models.items() if name != mode]
    detections = models[mode].encode(image).detect_objects(LABELS, threshold=0)

    with run_server(f"--model={bundle}", "--endpoint=comprehension", f"--mode={mode}") as server:
        documents = [
            post_fields(server, "comprehension", image=image, phrases=PHRASES, **fields)[1]
            for fields in candidate_sets
        ]
        _, detected = post_fields(server, "comprehension", image=image, classes=LABELS, threshold=0)
        wait_until(lambda: read_metric(server, "refexp_cache_hits_total") == 4)

    assert documents == expected
    assert documents[0] != find_in_process(other_model, image)
    assert documents[3] != expected[2]
    assert detections and detected["detections"] == approximate_floats(
        list(map(asdict, detections))
    )
