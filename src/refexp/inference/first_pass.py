"""The first pass: parse, compose, and calibrate, from the image's stored features alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from refexp.config.calibration import Calibration, CalibratorConfig, VerifierConfig
from refexp.inference.calibrator import CalibratedOutputs, Calibrator, CalibratorInputs, Columns
from refexp.inference.context import Composition, SceneContext
from refexp.inference.features.base import Query
from refexp.inference.features.registry import ProviderGroup
from refexp.modeling.composer.graph_builder import split_batches
from refexp.structures.parse_tree import Entity, Parse


class ScoredQuery(NamedTuple):
    """A query with the inputs of the calibrator that answers it."""

    query: Query
    inputs: CalibratorInputs
    config: CalibratorConfig

    def calibrate(self) -> CalibratedOutputs:
        return Calibrator(self.config)(self.inputs)

    def get_flag(self, name: str) -> bool:
        return name in self.inputs.columns and bool(self.inputs.columns[name].any())


@dataclass(frozen=True)
class FirstPass:
    context: SceneContext
    calibration: Calibration
    config: VerifierConfig

    @cached_property
    def _providers(self) -> ProviderGroup:
        return ProviderGroup(self.context, self.config, verifies=False)

    def __call__(
        self, phrases: Sequence[str], parses: Sequence[Parse], among: Sequence[int] | None
    ) -> list[ScoredQuery]:
        compositions = self.compose_trees([parse.target for parse in parses], among)
        queries = [
            Query(phrase, parse, among, composition)
            for phrase, parse, composition in zip(phrases, parses, compositions, strict=True)
        ]
        features = self._providers.compute_features(queries)
        return [self.score_query(q, f.columns) for q, f in zip(queries, features, strict=True)]

    def compose_trees(
        self, trees: Sequence[Entity], among: Sequence[int] | None = None
    ) -> list[Composition]:
        context, trees_by_size = self.context, defaultdict(list)
        compositions: dict[Entity, Composition] = {}
        for tree in dict.fromkeys(trees):
            trees_by_size[context.get_shortlist_size(tree)].append(tree)
        for size, group in trees_by_size.items():
            for batch in split_batches(group, context.candidate_features, size):
                graph, _ = context.build_graph(batch, among)
                outputs = context.split_output(graph, context.run_composer(graph))
                compositions.update(zip(batch, outputs, strict=True))
        return [compositions[tree] for tree in trees]

    def score_query(self, query: Query, columns: Columns) -> ScoredQuery:
        allowed, config = query.composition.is_shortlisted, self.calibration.default
        if "ensemble.is_active" in columns:
            allowed = allowed | (columns["ensemble.is_ranked"] > 0)
            config = self.calibration.in_domain
        elif "class_head.is_active" in columns:
            config = self.calibration.custom_class or config
        return ScoredQuery(query, CalibratorInputs(columns, allowed, self._boxes), config)

    @cached_property
    def _boxes(self) -> torch.Tensor:
        return self.context.candidate_features.boxes[: self.context.box_count].cpu()
