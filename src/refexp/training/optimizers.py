"""Optimizers and learning rate schedules: the default, and each paper's."""

from collections import defaultdict
from typing import Any

import torch
from torch import nn

from refexp.config.training import ScheduleConfig

_WARM_UP = 0.1


class Optimizer:
    """AdamW with linear warm-up and linear decay."""

    def __init__(self, network: nn.Module, schedule: ScheduleConfig) -> None:
        self.network, self.peak_learning_rate = network, schedule.learning_rate
        grouped_weights = defaultdict(list)
        for name, weights in network.named_parameters():
            grouped_weights[
                self.get_lr_scale(name), schedule.weight_decay * (weights.ndim > 1)
            ].append(weights)
        groups = [
            {"params": p, "lr_scale": s, "weight_decay": d} for (s, d), p in grouped_weights.items()
        ]
        self.torch_optimizer = self.build_optimizer(groups)

    def step(self, progress: float) -> None:
        """Update the weights. `progress` is the completed fraction of the run."""
        self.clip_gradients()
        for group in self.torch_optimizer.param_groups:
            group["lr"] = (
                self.peak_learning_rate * group["lr_scale"] * self.get_schedule_factor(progress)
            )
        self.torch_optimizer.step()
        self.torch_optimizer.zero_grad()

    def build_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)

    def get_lr_scale(self, name: str) -> float:
        """Return the learning rate multiplier for the parameter `name`."""
        return 1.0

    def get_schedule_factor(self, progress: float) -> float:
        return min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))

    def clip_gradients(self) -> None:
        nn.utils.clip_grad_norm_(self.network.parameters(), 2.0)


class YuAdam(Optimizer):
    """Over 20,000 steps, this holds the rate for 8,000, then divides it by ten every 8,000."""

    def build_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.Adam(groups, betas=(0.8, 0.999), fused=True)

    def get_lr_scale(self, name: str) -> float:
        return {"visual": 0.1, "baseline": 0.5}.get(name.partition(".")[0], 1.0)

    def get_schedule_factor(self, progress: float) -> float:
        return 0.1 ** max(0, progress / 0.4 - 1)

    def clip_gradients(self) -> None:
        for name, weights in self.network.named_parameters():
            if name.startswith("speaker.") and weights.grad is not None:
                weights.grad.clamp_(-0.1, 0.1)


class NagarajaSgd(Optimizer):
    """Over 200,000 steps, this halves the rate every 50,000."""

    def build_optimizer(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, momentum=0.9, fused=True)

    def get_lr_scale(self, name: str) -> float:
        return (0.1 if "fc8" in name else 1) * (1 + name.endswith(("fc8.bias", "output.bias")))

    def get_schedule_factor(self, progress: float) -> float:
        return 0.5 ** int(4 * progress)

    def clip_gradients(self) -> None:
        nn.utils.clip_grad_norm_(self.network.parameters(), 10.0)


OPTIMIZERS = {"adamw": Optimizer, "adam": YuAdam, "sgd": NagarajaSgd}
