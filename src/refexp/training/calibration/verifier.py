"""Fits the verification pass, one step at a time, with every network frozen."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.config.calibration import CalibrateConfig, CalibratorConfig, VerifierConfig
from refexp.inference.calibrator import CalibratorInputs
from refexp.inference.composer_grounder import ComposerGrounder
from refexp.inference.context import Composition
from refexp.inference.verifier import Verification, Verifier, stack_residual_terms
from refexp.modeling.composer.graph import Graph
from refexp.modeling.composer.outputs import Residuals
from refexp.progress import track
from refexp.records import Box, Record
from refexp.training.calibration.calibrator import (
    Example,
    build_example,
    fit_linear_models,
    fit_ranking,
    match_targets,
    name_weights,
    stack_examples,
)
from refexp.training.calibration.fitting import fit_precision_threshold

# The value of a visual match depends on how much of the phrase a crop can show.
_GATES = ("tree.has_selector", "tree.has_relation", "tree.has_modifier", "ensemble.in_domain_prob")
_RETRIEVAL_PRODUCTS = [f"first_pass.smoothed_log_prob*{gate}" for gate in _GATES]
_RANKING_PRODUCTS = [*_RETRIEVAL_PRODUCTS, *(f"crop.phrase_score*{gate}" for gate in _GATES)]
_ANSWER_PRODUCTS = [
    f"{name}*{gate}"
    for name in ("first_pass.presence_logit", "crop.phrase_score")
    for gate in _GATES
]
_LABEL_NOISE = 0.005  # bounds the loss of a phrase whose target or tree is wrong
_MEMBER_LOSS_WEIGHT = 0.2


@dataclass
class Sample:
    """One phrase with its targets, at the latest step of verification."""

    record: Record
    targets: Sequence[Box]
    grounder: ComposerGrounder
    state: Verification

    def get_verifier(self, config: VerifierConfig) -> Verifier:
        assert self.grounder.verifier is not None
        return replace(self.grounder.verifier, config=config)

    def build_example(self, inputs: CalibratorInputs, composition: Composition) -> Example:
        return build_example(inputs, composition, self.targets, self.record)


def fit_verifier(
    train: Sequence[Sample], val: Sequence[Sample], initial: VerifierConfig, recipe: CalibrateConfig
) -> tuple[VerifierConfig, dict[str, float]]:
    """Return weights fitted on `train` with thresholds chosen on `val`, and scores on `val`."""
    config = fit_retrieval(train, initial)
    for sample in track([*train, *val], "verifying", len(train) + len(val)):
        sample.state = sample.get_verifier(config).inspect_shortlist(sample.state)
    config = fit_residuals(train, config, recipe)
    scores: dict[str, float] = {}
    for name, is_whole_phrase in (("default", False), ("whole_phrase", True)):
        train_subset, val_subset = (
            [item for item in samples if item.state.is_whole_phrase == is_whole_phrase]
            for samples in (train, val)
        )
        calibrator = fit_answer_weights(train_subset, config, getattr(config, name))
        config = config.model_copy(update={name: calibrator})
        thresholds, metrics = choose_thresholds(val_subset, config, recipe)
        config = config.model_copy(update={name: calibrator.model_copy(update=thresholds)})
        scores |= {f"{name}.{metric}": value for metric, value in metrics.items()}
    return config, scores


def fit_retrieval(samples: Sequence[Sample], config: VerifierConfig) -> VerifierConfig:
    examples = defaultdict(list)
    for sample in samples:
        state = sample.state
        inputs = sample.get_verifier(config).build_inputs(state)
        name = "whole_phrase_retrieval" if state.is_whole_phrase else "retrieval"
        examples[name].append(sample.build_example(inputs, state.first.query.composition))
    products = dict.fromkeys(_RETRIEVAL_PRODUCTS, 0.0)
    return config.model_copy(
        update={
            name: fit_ranking(stack_examples(group), products | getattr(config, name))
            for name, group in examples.items()
        }
    )


def fit_residuals(
    samples: Sequence[Sample], config: VerifierConfig, recipe: CalibrateConfig
) -> VerifierConfig:
    """Train the instance and check weights by gradient descent through the frozen composer."""
    samples = [sample for sample in samples if not sample.state.is_whole_phrase]
    instance_terms = sorted({name for s in samples for name in s.state.features.instances})
    check_terms = sorted({name for s in samples for name in s.state.features.checks})
    if not samples:
        return config
    context, rng = samples[0].grounder.context, Random(recipe.seed)
    device = samples[0].state.graph.shortlists.device
    weights = [
        torch.zeros(len(terms), device=device, requires_grad=True)
        for terms in (instance_terms, check_terms)
    ]
    optimizer = torch.optim.Adam(weights, recipe.learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, recipe.steps)
    for _ in track(range(recipe.steps), "composing", recipe.steps):
        groups = defaultdict(list)  # only graphs with one shortlist size can be joined
        for sample in rng.choices(samples, k=recipe.batch_phrases):
            groups[sample.state.graph.shortlists.shape[1]].append(sample)
        for group in groups.values():
            terms = [stack_residual_terms(s.state, instance_terms, check_terms) for s in group]
            instances, checks = (
                torch.cat(parts) @ weight
                for parts, weight in zip(zip(*terms, strict=True), weights, strict=True)
            )
            graph = Graph.join([sample.state.graph for sample in group])
            output = context.networks.composer(
                graph, context.decoding.pooling, Residuals(instances=instances, checks=checks)
            )
            hits, members = (torch.stack(parts) for parts in zip(*map(_label, group), strict=True))
            has_target = hits.new_tensor([bool(sample.targets) for sample in group])
            target_prob = (output.choice.exp() * hits).sum(1)
            member_loss = F.binary_cross_entropy_with_logits(
                output.members, members.float(), reduction="none"
            ).sum(1)
            answer_loss = torch.where(
                output.is_plural,
                _MEMBER_LOSS_WEIGHT * member_loss,
                -(target_prob + _LABEL_NOISE).log(),
            )
            presence_loss = F.binary_cross_entropy_with_logits(
                output.presence_logit, has_target.float(), reduction="sum"
            )
            (answer_loss[hits.any(1)].sum() + presence_loss).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    return config.model_copy(
        update={
            "instance_weights": name_weights(instance_terms, weights[0].detach()),
            "check_weights": name_weights(check_terms, weights[1].detach()),
        }
    )


def fit_answer_weights(
    samples: Sequence[Sample], config: VerifierConfig, initial: CalibratorConfig
) -> CalibratorConfig:
    examples = []
    for sample in samples:
        scored = sample.get_verifier(config).rescore(sample.state)
        examples.append(sample.build_example(scored.inputs, scored.query.composition))
    if not any(example.has_target for example in examples):
        return initial
    answer_products = dict.fromkeys(_ANSWER_PRODUCTS, 0.0)
    terms = {
        "ranking": dict.fromkeys(_RANKING_PRODUCTS, 0.0) | initial.ranking,
        "presence": answer_products | initial.presence,
        "correctness": answer_products | initial.correctness,
    }
    return fit_linear_models(
        stack_examples(examples), initial.model_copy(update=terms), balance_presence=False
    )


def choose_thresholds(
    samples: Sequence[Sample], config: VerifierConfig, recipe: CalibrateConfig
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the thresholds that meet the recipe's targets on `samples`, and the scores there."""
    rows = []
    for sample in samples:
        scored = sample.get_verifier(config).rescore(sample.state)
        hypothesis = sample.grounder.build_hypothesis(scored)
        answer = list(hypothesis.members) or [next(iter(hypothesis.ranking))]
        is_hit = match_targets(scored.inputs.boxes[answer], sample.targets, sample.record)
        is_blocked = bool(hypothesis.unparsed_words)
        rows.append(
            (
                bool(sample.targets),
                len(answer) == len(sample.targets) and bool(is_hit.any(0).all()),
                1.0 if is_blocked or hypothesis.is_inconclusive else hypothesis.presence_prob,
                min(hypothesis.confidence, hypothesis.presence_prob)
                * (not (is_blocked or hypothesis.is_unverified)),
            )
        )
    if not any(row[0] for row in rows):
        return {}, {}
    has_target, is_correct, presence, confidence = map(torch.tensor, zip(*rows, strict=True))
    absent_below = min(presence[has_target].quantile(recipe.false_absent).item(), 0.5)
    found_from = fit_precision_threshold(confidence, is_correct, recipe.found_precision, 1.0)
    # Few whole phrases can be found, too few to justify a threshold under the default one.
    is_whole_phrase = samples[0].state.is_whole_phrase
    found_from = max(found_from, config.default.found_from if is_whole_phrase else 0.5)
    is_absent, is_found = presence <= absent_below, confidence >= found_from
    outcomes = {
        "present": (is_correct & ~is_absent)[has_target],
        "absent": is_absent[~has_target],
        "found_precision": is_correct[is_found],
        "found_coverage": is_found[has_target],
    }
    scores = {name: round(v.float().mean().item(), 4) for name, v in outcomes.items() if len(v)}
    thresholds = {"absent_below": round(absent_below, 4), "found_from": found_from}
    return thresholds, scores | {"phrase_count": len(rows)}


def _label(sample: Sample) -> tuple[Tensor, Tensor]:
    """Return (S,) twice: the target's shortlisted hits, and the best hit on each target."""
    graph, probs = sample.state.graph, sample.state.first.query.composition.probs
    is_valid = graph.valid_mask[0].cpu()
    is_hit = match_targets(graph.boxes[0].cpu(), sample.targets, sample.record) & is_valid[:, None]
    scores = (probs[graph.shortlists[0].cpu() * is_valid, None] + 1) * is_hit  # (S, targets)
    is_member = is_hit & (scores == scores.amax(0))
    return is_hit.any(1).to(graph.boxes.device), is_member.any(1).to(graph.boxes.device)
