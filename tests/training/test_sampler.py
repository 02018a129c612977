"""On the `meta` device, a tensor left on the CPU or a value read back raises an error."""

import threading
from random import Random

import pytest
import torch

from refexp.config import Config
from refexp.devices import move_to_device
from refexp.modeling.extraction.store import FeatureStore
from refexp.modeling.mil.network import ContextModel
from refexp.modeling.regions.network import RegionModel
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.training.examples import Examples
from refexp.training.joint import JointObjective
from refexp.training.mil import MilObjective
from refexp.training.proposals import ProposalObjective
from refexp.training.reward import RewardObjective
from refexp.training.sampler import prefetch_items

META = torch.device("meta")


@pytest.mark.parametrize("paper", [False, True])
@pytest.mark.parametrize("name", ["proposals", "reward", "joint", "mil"])
def test_step_stays_on_device_without_synchronization(tiny_run, name, paper):
    examples = Examples(tiny_run / "dataset", tiny_run / "vocabulary", tiny_run / "candidates")
    words, config = examples.vocabulary, Config()
    if paper:
        changes = {"joint": {"listener_loss": "hinge"}, "mil": {"latent": "word"}}
        config = Config.model_validate(changes)
    sizes = examples.network_config(
        16, comparison=True, architecture="paper" if paper else "default"
    )
    joint, reward, mil = (
        cls(sizes, words).to(META) for cls in (SpeakerListener, RewardModel, ContextModel)
    )
    box_head = RegionModel.open(tiny_run / "candidates", words).box_head.to(META)
    store = FeatureStore(tiny_run / "features")
    objective = {
        "proposals": lambda: ProposalObjective(box_head, store, examples.train, examples.val),
        "reward": lambda: RewardObjective(reward, examples),
        "joint": lambda: JointObjective(joint, reward, examples, config.joint),
        "mil": lambda: MilObjective(mil, examples, config.mil),
    }[name]()

    losses = objective.compute_losses(
        move_to_device(objective.build_batch([0, 1, 2], Random(0)), META)
    )
    sum(losses.values()).backward()

    gradients = [w.grad for w in objective.network.parameters() if w.grad is not None]
    assert gradients and all(tensor.is_meta for tensor in (*losses.values(), *gradients))


def test_prefetch_items_runs_ahead_and_preserves_order_and_errors():
    second_made = threading.Event()

    def items():
        yield 1
        second_made.set()
        yield 2
        raise KeyError("third")

    iterator = prefetch_items(items())
    assert next(iterator) == 1 and second_made.wait(10)
    assert next(iterator) == 2
    with pytest.raises(KeyError, match="third"):
        next(iterator)
    assert list(prefetch_items(iter([3, 4]))) == [3, 4]
