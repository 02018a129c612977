import pytest
import torch

from refexp.config.loading import load_config
from refexp.modeling.mil.network import ContextModel
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.project_files import get_project_root
from refexp.training.optimizers import OPTIMIZERS
from tests.modeling import toys

PAPER = load_config(get_project_root() / "presets/paper.yaml")


def measure_updates(cls, schedule, step, gradient):
    """How far one step with that gradient everywhere takes each of the weights."""
    network = cls(toys.PAPER, toys.build_vocabulary()).double()
    before = {name: weights.clone() for name, weights in network.named_parameters()}
    for weights in network.parameters():
        weights.grad = torch.full_like(weights, gradient)
    OPTIMIZERS[schedule.optimiser](network, schedule).step(step / schedule.steps)
    return {name: (before[name] - w).mean().item() for name, w in network.named_parameters()}


@pytest.mark.parametrize(("step", "scale"), [(1, 1), (8000, 1), (12000, 0.1**0.5), (16000, 0.1)])
def test_paper_preset_matches_yu_learning_rates(step, scale):
    # Adam's first step is its rate
    moved = measure_updates(SpeakerListener, PAPER.joint, step, gradient=1)
    names = ("speaker.decoder.output.weight", "visual.fuse.weight", "baseline")
    expected = [scale * rate for rate in (4e-4, 4e-5, 2e-4)]
    assert [moved[name] for name in names] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("step", "rate"), [(49_999, 0.01), (50_000, 0.005), (160_000, 0.00125)])
def test_paper_preset_matches_nagaraja_learning_rates(step, rate):
    moved = measure_updates(ContextModel, PAPER.mil, step, gradient=0.01)
    scales = {"decoder.output.weight": 1, "decoder.output.bias": 2}
    scales |= {"visual.fc8.weight": 0.1, "visual.fc8.bias": 0.2}
    for name, scale in scales.items():
        assert moved[name] == pytest.approx(0.01 * rate * scale)
