"""Guards the packaged model's scores from the photograph alone, with the real networks."""

import pytest

import refexp
from refexp.config import EvaluateConfig, PrepareConfig
from refexp.data.reading import read_data
from refexp.evaluation.grounding import evaluate_grounding

# About four phrases under the scores that these 12 val photographs had when the guard was added.
MIN_SCORES = {"present": 0.64, "absent": 0.56, "found_precision": 0.8, "found_coverage": 0.32}


def test_starter_scores_do_not_regress(real_data):
    path = real_data / "everyday" / "photos.json"
    if not path.exists():
        pytest.skip(f"needs {path}")
    # Accurate mode would add about a second for each phrase.
    model, dataset = refexp.load(mode="fast"), read_data(PrepareConfig(data=path))

    scores = evaluate_grounding(
        model, dataset, ["val"], model.candidates, EvaluateConfig(max_images=12)
    )

    metrics = scores["splits"]["val"]["metrics"]
    assert metrics["present"]["count"] > 80
    for name, minimum in MIN_SCORES.items():
        assert metrics[name]["value"] >= minimum, metrics
