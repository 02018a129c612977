"""The composer network: instances, modifiers, relations and selectors, then the answer."""

import torch
from torch import nn

from refexp.config.training import Pooling
from refexp.modeling.base import Network
from refexp.modeling.composer.answers import AnswerHead
from refexp.modeling.composer.config import ComposerNetworkConfig
from refexp.modeling.composer.conjunctions import merge_operands
from refexp.modeling.composer.execution import Execution
from refexp.modeling.composer.graph import Graph
from refexp.modeling.composer.instances import InstanceHead
from refexp.modeling.composer.modifiers import ModifierHead
from refexp.modeling.composer.outputs import ComposerOutput, Residuals
from refexp.modeling.composer.relations import RelationHead
from refexp.modeling.composer.selection import SelectorHead


class Composer(Network[ComposerNetworkConfig]):
    file = "composer.safetensors"
    config_type = ComposerNetworkConfig
    storage_dtype = torch.float32

    def __init__(self, config: ComposerNetworkConfig) -> None:
        super().__init__(config)
        self.instances = InstanceHead(config.width)
        self.modifiers = ModifierHead(config.width)
        self.relations = RelationHead(config)
        self.selection = SelectorHead(config)
        self.uniqueness = nn.Parameter(torch.tensor(0.7))
        self.answers = AnswerHead(config)

    def forward(
        self, graph: Graph, pooling: Pooling = "noisy_or", residuals: Residuals | None = None
    ) -> ComposerOutput:
        """Execute every phrase of `graph`. `pooling` combines a relation's landmark candidates."""
        residuals = residuals or Residuals()
        instances = self.instances(graph, residuals)
        modifiers = self.modifiers(graph, instances.probs, residuals)
        # "The umpire" presupposes one instance, so the best match of the noun is preferred.
        is_unique = (graph.entities.selector == 0) & (graph.entities.count == 1)
        uniqueness = is_unique[:, None] * self.uniqueness * instances.logits.clamp(min=-4)
        state = Execution(
            graph, instances, modifiers, modifiers.preference + uniqueness, self.config
        )
        state.run_levels(self.relations, self.selection, pooling)
        return ComposerOutput(
            instances.logits,
            instances.noun_logits,
            modifiers.check_logits,
            state.entity_probs,
            *merge_operands(graph, self.answers(state, residuals)),
        )
