"""The validation metrics that select the best weights in joint training."""

from collections import Counter
from random import Random

import torch
from torch import Tensor

from refexp.config.training import JointConfig
from refexp.devices import move_to_device
from refexp.modeling.speaker_listener import losses
from refexp.modeling.speaker_listener.listener import COSINE_SCALE
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.text.decoder import compute_mean_log_prob
from refexp.training.examples import Examples
from refexp.training.queries import Batch, build_human_queries, collate
from refexp.training.sampler import split_batches

_TEMPERATURES = (1.0, 1.3, 1.7, 2.5, 4.0)


def validate_joint(
    network: SpeakerListener, examples: Examples, config: JointConfig
) -> dict[str, float]:
    uses_hinge, weights = config.listener_loss == "hinge", config.weights
    sums: Counter[str] = Counter()
    count = 0
    for records in split_batches(examples.val):
        batch_examples = [examples.get(record).subsample(Random(0)) for record in records]
        queries = [
            [q for q in build_human_queries(example) if q.trains_speaker]
            for example in batch_examples
        ]
        batch = move_to_device(
            collate(batch_examples, queries, examples.vocabulary), network.baseline.device
        )
        metrics = _compute_metrics(network, batch, uses_hinge)
        sums.update(
            {name: len(batch.target_probs) * value.item() for name, value in metrics.items()}
        )
        count += len(batch.target_probs)
    means = {name: total / count for name, total in sums.items()}
    if uses_hinge:  # Yu et al.'s choice, over the terms that are trained
        terms = ("likelihood", "mmi_object", "listener")
        return {"loss": sum(means[name] for name in terms if getattr(weights, name)), **means}
    # Use the best temperature, since calibration corrects overconfidence later.
    listener = min(means.pop(f"at {temperature}") for temperature in _TEMPERATURES)
    total = listener * bool(weights.listener) + means["likelihood"] * bool(weights.likelihood) / 4
    return {"loss": total, "listener": listener, **means}


def _compute_metrics(network: SpeakerListener, batch: Batch, uses_hinge: bool) -> dict[str, Tensor]:
    encoded = network.encode_regions(batch.regions)
    target = batch.target_probs.argmax(1, keepdim=True)
    score = network.run_listener(encoded, batch.phrases).score
    condition = network.build_condition(encoded)
    log_probs = network.run_speaker(condition, batch.phrases, target)
    metrics = {
        "likelihood": losses.likelihood_loss(log_probs[..., 0], batch.phrases.lengths),
        "accuracy": (score.argmax(1, keepdim=True) == target).float().mean(),
    }
    if not uses_hinge:
        tempered = {f"at {t}": score / t for t in _TEMPERATURES}
        return metrics | {
            n: losses.region_cross_entropy(s, batch.target_probs) for n, s in tempered.items()
        }

    is_negative = (batch.target_probs == 0) & score.isfinite()  # (P, N)

    def compute_hardest_hinge(scores: Tensor, margin: float) -> Tensor:
        hardest = scores.masked_fill(~is_negative, -torch.inf).amax(1)
        return losses.hinge_loss(
            scores.gather(1, target)[:, 0], hardest, is_negative.any(1), margin=margin
        )

    all_regions = torch.arange(score.shape[1], device=score.device).expand_as(score)
    speaker_scores = compute_mean_log_prob(
        network.run_speaker(condition, batch.phrases, all_regions), batch.phrases
    )
    return metrics | {
        "mmi_object": compute_hardest_hinge(speaker_scores, losses.SPEAKER_MARGIN),
        "listener": compute_hardest_hinge(score / COSINE_SCALE, losses.LISTENER_MARGIN),
    }
