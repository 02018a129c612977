from dataclasses import replace

import numpy as np
import pytest
import torch

import refexp
from refexp.config.training import InferenceConfig
from refexp.data.dataset import open_dataset
from refexp.inference.ensemble import Ensemble, EnsembleNetworks
from refexp.inference.heat_map import compute_heat_map
from refexp.training.examples import Examples


@pytest.mark.parametrize("in_image", [True, False])
def test_heat_map_cell_equals_mil_score_of_shifted_box(tiny_run, in_image):
    examples = Examples(tiny_run / "dataset", tiny_run / "vocabulary", tiny_run / "candidates")
    modules, sentence = (
        EnsembleNetworks(tiny_run / "bundle", torch.device("cpu")),
        ["left", "circle"],
    )
    modules.mil.role_gates[1].weight *= 20  # the tiny model barely heeds its regions
    regions = examples.get(examples.val[0]).regions
    context, boxes = regions.count if in_image else 2, regions.boxes.clone()
    corners = boxes[0, 1].view(2, 2)
    corners += torch.tensor([17.5, 3.5]) / 24 - corners.mean(0)

    values = compute_heat_map(Ensemble(modules, regions, InferenceConfig()), sentence, 1, context)

    shifted = Ensemble(modules, replace(regions, boxes=boxes), InferenceConfig())
    context_scores = shifted.score_with_mil([sentence], torch.tensor([[1]]))
    expected = context_scores.pairs[context_scores.contexts == context][0].exp().item()
    assert values[3, 17].item() == pytest.approx(expected, rel=1e-4)
    assert values[17, 3].item() != pytest.approx(expected, rel=1e-4)


def test_heat_map_context_accepts_any_box_except_the_target(tiny_run, tiny_model):
    record = open_dataset(tiny_run / "dataset").split("test")[0]
    boxes = [list(region.box) for region in record.regions]
    scene = tiny_model.encode(record.image, boxes)
    best = scene.find("red circle").ranking[0]

    heat = tiny_model.heat_map(record.image, "red circle", best.box, boxes)

    assert heat.context == best.box != heat.box and heat.box in boxes
    assert np.shape(heat.values) == (24, 24)
    assert scene.heat_map("red circle").box == best.box
    assert tiny_model.heat_map(record.image, "red circle", [1, 1, 9, 9]).context == [1, 1, 9, 9]
    with pytest.raises(refexp.InputError, match=r"the context .* is reversed"):
        tiny_model.heat_map(record.image, "red circle", [9, 9, 1, 1])
    with pytest.raises(refexp.InputError, match="other than the context"):
        tiny_model.encode(record.image, boxes[:1]).heat_map("red circle", 0)
