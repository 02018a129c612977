"""The verification pass: shortlist candidates, look at each closely, and compose again."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from refexp.config.calibration import VerifierConfig
from refexp.inference.calibrator import (
    MAX_PRESENCE,
    CalibratorInputs,
    Columns,
    rank_candidates,
    stack_terms,
)
from refexp.inference.context import SceneContext
from refexp.inference.features.base import Features, compute_log_prob, to_columns
from refexp.inference.features.registry import ProviderGroup
from refexp.inference.features.tree import SMOOTHING, compute_composer_columns
from refexp.inference.first_pass import FirstPass, ScoredQuery
from refexp.modeling.composer.graph import Graph
from refexp.modeling.composer.outputs import Residuals
from refexp.structures.box_ops import nms

WHOLE_PHRASE = "tree.is_whole_phrase"


class Verification(NamedTuple):
    """One phrase on its way through the steps of `Verifier`."""

    first: ScoredQuery
    graph: Graph
    features: Features

    @property
    def is_whole_phrase(self) -> bool:
        return self.first.get_flag(WHOLE_PHRASE)


@dataclass(frozen=True)
class Verifier:
    """Training runs the three steps one at a time, and fits weights between them."""

    first_pass: FirstPass
    providers: ProviderGroup
    config: VerifierConfig

    @cached_property
    def context(self) -> SceneContext:
        return self.first_pass.context

    def __call__(self, first: ScoredQuery) -> ScoredQuery:
        return self.rescore(self.inspect_shortlist(self.retrieve(first)))

    def retrieve(self, first: ScoredQuery) -> Verification:
        """Step 1: compute the features that cover every candidate."""
        graph, rows = self.context.build_graph([first.query.parse.target], first.query.among)
        query = replace(first.query, rows=rows)
        (features,) = self.providers.compute_features([query])
        return Verification(first._replace(query=query), graph, features)

    def inspect_shortlist(self, state: Verification) -> Verification:
        """Step 2: select the shortlists, and compute the features that need them."""
        query = replace(
            state.first.query,
            targets=self._select_targets(state),
            landmarks=self._select_landmarks(state.graph),
        )
        (features,) = self.providers.compute_features([query])
        return Verification(state.first._replace(query=query), state.graph, features)

    def rescore(self, state: Verification) -> ScoredQuery:
        """Step 3: compose again with the new features, and gather the calibrator's inputs."""
        config = self.config
        instances, checks = stack_residual_terms(
            state, list(config.instance_weights), list(config.check_weights)
        )
        residuals = Residuals(
            instances=instances @ instances.new_tensor([*config.instance_weights.values()]),
            checks=checks @ checks.new_tensor([*config.check_weights.values()]),
        )
        output = self.context.run_composer(state.graph, residuals)
        (composition,) = self.context.split_output(state.graph, output)
        query = replace(state.first.query, composition=composition)
        columns = state.first.inputs.columns | compute_composer_columns(composition)
        inputs = self.build_inputs(
            state._replace(first=self.first_pass.score_query(query, columns))
        )
        return ScoredQuery(
            query, inputs, config.whole_phrase if state.is_whole_phrase else config.default
        )

    def build_inputs(self, state: Verification) -> CalibratorInputs:
        """Return the first pass's outputs and the new features, for every eligible candidate."""
        first, count = state.first, self.context.box_count
        probs, presence_logit, correctness_logit = first.calibrate()
        columns: Columns = to_columns(
            {
                "first_pass.log_prob": compute_log_prob(probs),
                "first_pass.smoothed_log_prob": compute_log_prob(probs, 3 * SMOOTHING),
                "first_pass.presence_logit": presence_logit,
                "first_pass.correctness_logit": correctness_logit,
            }
        )
        # The first pass cannot parse a whole phrase or read text, so it bounds neither.
        if not (state.is_whole_phrase or first.get_flag("tree.has_text")):
            columns[MAX_PRESENCE] = presence_logit[None] + self.config.max_presence_gain
        among = range(count) if first.query.among is None else first.query.among
        allowed = torch.isin(torch.arange(count), torch.tensor(among))
        return first.inputs._replace(allowed=allowed).add_columns(columns | state.features.columns)

    def _select_targets(self, state: Verification) -> list[int]:
        config, composition = self.config.shortlist, state.first.query.composition
        if composition.is_plural:
            probs, min_prob = composition.member_probs, config.member_from
        else:
            weights = (
                self.config.whole_phrase_retrieval
                if state.is_whole_phrase
                else self.config.retrieval
            )
            probs, min_prob = rank_candidates(self.build_inputs(state), weights), config.target_from
        best, *others = nms(state.first.inputs.boxes, probs, config.same_object_iou).tolist()
        limit = config.max_members if composition.is_plural else config.max_targets
        return [best, *(index for index in others if probs[index] >= min_prob)][:limit]

    def _select_landmarks(self, graph: Graph) -> list[int]:
        rows = slice(1, 1 + self.config.shortlist.max_landmarks)
        if len(graph.shortlists) == 1:
            return []
        best = self.context.run_composer(graph).entity_probs[rows].argmax(1, keepdim=True)
        return graph.shortlists[rows].gather(1, best)[:, 0].tolist()


def stack_residual_terms(
    state: Verification, instance_terms: list[str], check_terms: list[str]
) -> tuple[Tensor, Tensor]:
    """Return the terms of the composer's residuals: (E, S, instance_terms), (M, S, check_terms)."""
    assert state.first.query.rows is not None
    shortlists = state.graph.shortlists.cpu()
    check_shortlists = shortlists[[check.entity_row for check in state.first.query.rows.checks]]

    def gather_terms(columns: Columns, terms: list[str], indexes: Tensor) -> Tensor:
        gathered = {name: values.gather(1, indexes) for name, values in columns.items()}
        return stack_terms(gathered, terms, indexes.shape).to(state.graph.shortlists.device)

    return (
        gather_terms(state.features.instances, instance_terms, shortlists),
        gather_terms(state.features.checks, check_terms, check_shortlists),
    )
