"""The save and load contract of every trained network: one file, with its config inside."""

from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from refexp.config.base import BaseConfig
from refexp.config.training import ArchitectureName
from refexp.errors import InputError
from refexp.files import write_atomically
from refexp.modeling.text.vocabulary import Vocabulary


def save_tensors(path: Path, tensors: dict[str, Tensor], config: BaseConfig) -> None:
    """Write a safetensors file whose metadata is `config`."""
    with write_atomically(path) as temporary_path:
        save_file(tensors, temporary_path, {"config": config.model_dump_json()})


def read_stored_config[ConfigT: BaseConfig](path: Path, config_type: type[ConfigT]) -> ConfigT:
    with safe_open(path, "pt") as file:
        return config_type.model_validate_json(file.metadata()["config"])


class Network[ConfigT: BaseConfig](nn.Module):
    """A subclass sets `file` and `config_type`, and takes its config as its first argument."""

    file: ClassVar[str]  # the filename, in a stage's output and in a bundle
    config_type: ClassVar[type[Any]]
    storage_dtype: ClassVar[torch.dtype] = torch.float16
    unsaved_prefixes: ClassVar[tuple[str, ...]] = ()  # of frozen weights that `__init__` loads

    def __init__(self, config: ConfigT) -> None:
        super().__init__()
        self.config = config

    def save(self, directory: Path) -> None:
        weights = {
            name: value.to("cpu", self.storage_dtype if value.is_floating_point() else None)
            for name, value in self.state_dict().items()
            if not name.startswith(self.unsaved_prefixes)
        }
        save_tensors(directory / self.file, weights, self.config)

    @classmethod
    def read_config(cls, directory: Path) -> ConfigT:
        return read_stored_config(directory / cls.file, cls.config_type)

    @classmethod
    def open(cls, directory: Path, *arguments: Any) -> Self:
        """Load the network in eval mode. `arguments` follow the config in `__init__`."""
        network = cls(cls.read_config(directory), *arguments)
        state = network.state_dict()
        frozen = {k: v for k, v in state.items() if k.startswith(cls.unsaved_prefixes)}
        network.load_state_dict(load_file(directory / cls.file) | frozen)
        return network.eval()


class NetworkConfig(BaseConfig):
    """With a vocabulary, all that is needed to rebuild a `VocabularyNetwork`."""

    architecture: ArchitectureName = "default"
    width: int
    views: int  # V
    dimensions: int  # D
    comparison: bool = False
    grid: int = 0  # channels of the token grid that it reads, if any
    appearance: bool = True
    uses_listener_embedding: bool = True  # whether the speaker's input includes it


class VocabularyNetwork(Network[NetworkConfig]):
    """A network with weights for each word or category, which fine-tuning extends."""

    config_type = NetworkConfig

    def __init__(self, config: NetworkConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config)

    @torch.no_grad()
    def warm_start_from(self, parent: VocabularyNetwork) -> None:
        """Copy each tensor of `parent` into the leading slice of the matching tensor.

        The vocabulary of `parent` must be a prefix of this network's.
        """
        if parent.config != self.config:
            raise InputError(
                f"the starting model's {Path(self.file).stem} network has {parent.config}, but the "
                f"settings ask for {self.config}; match them, or set start.model to scratch"
            )
        state = self.state_dict()
        for name, parent_weights in parent.state_dict().items():
            state[name][tuple(slice(size) for size in parent_weights.shape)] = parent_weights


def register_constant(module: nn.Module, name: str, value: Tensor) -> None:
    """Register a buffer that moves with `module` between devices but is not saved."""
    module.register_buffer(name, value, persistent=False)


def build_mlp(
    input_size: int, hidden_size: int, output_size: int, dropout: float = 0.0
) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(input_size, hidden_size),
        nn.GELU(),
        nn.Dropout(dropout),
        nn.Linear(hidden_size, output_size),
    )
