"""Grounds any phrase: a first pass, a verification pass where it can help, and a status."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from refexp.config.calibration import Calibration, VerifierConfig
from refexp.inference.context import SceneContext
from refexp.inference.ensemble_grounder import EnsembleGrounder
from refexp.inference.features.base import INCONCLUSIVE, UNVERIFIED
from refexp.inference.features.registry import ProviderGroup
from refexp.inference.first_pass import FirstPass, ScoredQuery
from refexp.inference.postprocessor import NO_CANDIDATES, Hypothesis, Prediction
from refexp.inference.verifier import Verifier
from refexp.results import Mode
from refexp.structures.parse_tree import Entity, Parse
from refexp.text import tokenize

WHOLE_PHRASE_PARSE = Parse(Entity(""), english_prob=0.0)


@dataclass(frozen=True)
class ComposerGrounder:
    context: SceneContext
    calibration: Calibration
    verifier_config: VerifierConfig | None  # None if the bundle has no verification pass
    mode: Mode

    @property
    def ensemble_grounder(self) -> EnsembleGrounder:
        return self.context.ensemble

    @cached_property
    def first_pass(self) -> FirstPass:
        return FirstPass(self.context, self.calibration, self.verifier_config or VerifierConfig())

    @cached_property
    def verifier(self) -> Verifier | None:
        """None without a verifier, or without pixels: training builds scenes from features."""
        if self.verifier_config is None or self.context.image is None:
            return None
        providers = ProviderGroup(self.context, self.verifier_config, verifies=True)
        return Verifier(self.first_pass, providers, self.verifier_config)

    def with_labels(self, labels: Sequence[str]) -> Self:
        return replace(self, context=self.context.with_labels(labels))

    def ground_phrases(
        self, phrases: Sequence[str], among: Sequence[int] | None = None
    ) -> list[Prediction]:
        parses = {phrase: self.parse_phrase(phrase) for phrase in phrases}
        words = [word for phrase in parses for word in tokenize(phrase)]
        nouns = [entity.noun for parse in parses.values() for entity in parse.target.walk()]
        self.context.check_new_words([*words, *nouns])
        ensemble = self.context.ensemble
        if ensemble.blank or not (ensemble.boxes if among is None else among):
            return ensemble.ground_phrases(phrases, among)
        readable = [phrase for phrase in parses if tokenize(phrase)]
        predictions = {}
        for scored in self.first_pass(readable, [parses[phrase] for phrase in readable], among):
            if self.verifier and self._needs_verification(scored):
                scored = self.verifier(scored)
            predictions[scored.query.phrase] = ensemble.postprocessor(self.build_hypothesis(scored))
        return [predictions.get(phrase, NO_CANDIDATES) for phrase in phrases]

    def parse_phrase(self, phrase: str) -> Parse:
        parse = self.context.parse_phrase(phrase)
        if self.verifier and parse.english_prob < self.verifier.config.english_from:
            return WHOLE_PHRASE_PARSE
        return parse

    def compute_module_scores(self, phrases: Sequence[str]) -> dict[str, Tensor]:
        """Return the ensemble's scores with the composer's, whose context takes precedence."""
        scores = self.context.ensemble.compute_module_scores(phrases)
        trees = [self.context.parse_phrase(phrase).target for phrase in phrases]
        compositions = self.first_pass.compose_trees(trees)
        scores["composer"] = torch.stack([item.probs for item in compositions]).log()
        if "context" in scores:
            contexts = torch.stack([item.contexts for item in compositions])
            is_scene_box = (contexts >= 0) & (contexts < self.context.box_count)
            scores["context"] = contexts.where(is_scene_box, scores["context"])
        return scores

    def build_hypothesis(self, scored: ScoredQuery) -> Hypothesis:
        query, (columns, allowed, _), config = scored
        composition = query.composition
        probs, presence_logit, correctness_logit = scored.calibrate()
        # All of the caller's own boxes are ranked, even those that no shortlist holds.
        is_ranked = allowed.clone()
        if query.among is None:
            is_ranked |= self.context.candidate_features.given[: len(allowed)].cpu()
        else:
            is_ranked[list(query.among)] = True
        order = probs.argsort(descending=True, stable=True)
        order = order[is_ranked[order]]
        ranking = dict(zip(order.tolist(), probs[order].tolist(), strict=True))
        answer = set(composition.answer) if composition.is_plural else set()
        members = {i: composition.member_probs[i].item() for i in ranking if i in answer}
        best = next(iter(members or ranking))

        def has_flag(suffix: str) -> bool:
            flags = (values for name, values in columns.items() if name.endswith(suffix))
            return any(bool(values.expand_as(probs)[best]) for values in flags)

        found_from = config.found_from
        if columns["tree.step_count"] >= config.multi_step_from:
            found_from = 1 - config.multi_step_uncertainty * (1 - found_from)
        landmark = int(composition.contexts[best])
        is_english = query.parse.english_prob >= self.first_pass.config.english_from
        # The calibrator passes an exact answer through, but it is exact only for this parse.
        parse_prob = 1 - composition.certainty * (1 - query.parse.confidence)
        return Hypothesis(
            ranking,
            presence_logit.sigmoid().item(),
            correctness_logit.sigmoid().item() * parse_prob,
            absent_below=config.absent_below,
            found_from=found_from,
            # The modules may agree on the best box although it hardly matches.
            min_found_presence=found_from,
            members=members,
            context=self.context.get_box(landmark) if landmark >= 0 else None,
            unparsed_words=query.parse.unparsed_words if is_english else (),
            is_unverified=has_flag(UNVERIFIED),
            is_inconclusive=has_flag(INCONCLUSIVE),
        )

    def _needs_verification(self, scored: ScoredQuery) -> bool:
        if not scored.query.is_english:  # the first pass cannot answer it, in either mode
            return True
        is_exact = scored.query.composition.certainty >= self.first_pass.config.exact_from
        needs_ocr = scored.get_flag("tree.has_text")
        return self.mode == "accurate" and (
            needs_ocr or (scored.config.allows_verification and not is_exact)
        )
