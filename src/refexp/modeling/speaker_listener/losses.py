"""The terms of Yu et al.'s objective, and the two that our listener adds."""

import torch
import torch.nn.functional as F
from torch import Tensor

SPEAKER_MARGIN, LISTENER_MARGIN = 1.0, 0.1


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is True, or zero if it is all False."""
    return torch.where(mask, values, 0).sum() / mask.sum().clamp(min=1)


def likelihood_loss(
    log_probs: Tensor,  # (P, T) zero at padding
    lengths: Tensor,  # (P,) END included
) -> Tensor:
    """Eq. 1, per token of the batch."""
    return -log_probs.sum() / lengths.sum()


def hinge_loss(
    positive: Tensor,  # (P,) score of the true pair
    negative: Tensor,  # (P,) score with a wrong object or a wrong expression
    mask: Tensor,  # (P,) False where there is no negative
    *,
    margin: float,
) -> Tensor:
    """The speaker's MMI terms (Eq. 2) and the listener's triplet terms (Eq. 3)."""
    return masked_mean((margin + negative - positive).clamp(min=0), mask)


def reinforce_loss(
    log_probs: Tensor,  # (P, T) of the sampled words; zero at padding
    lengths: Tensor,  # (P,)
    reward: Tensor,  # (P,) F of each sample
    baseline: Tensor,  # () a learned estimate of F
) -> Tensor:
    """Eq. 4's policy gradient per sampled token, plus the squared error that fits the baseline."""
    advantage = (reward - baseline).detach()
    policy = -(advantage * log_probs.sum(1)).sum() / lengths.sum()
    return policy + (reward.detach() - baseline).square().mean()


def region_cross_entropy(
    score: Tensor,  # (P, N) -inf at padding
    target_probs: Tensor,  # (P, N) rows sum to 1, or to 0 where no region is the target
) -> Tensor:
    """Cross-entropy against every other region of the image at once."""
    log_probs = score.log_softmax(-1).masked_fill(target_probs == 0, 0)
    return masked_mean(-(target_probs * log_probs).sum(-1), target_probs.sum(-1) > 0)


def presence_loss(
    logits: Tensor,  # (P, N) -inf at padding
    category: Tensor,  # (P, N) 1 of the category named, 0 not, -1 unknown or padding
) -> Tensor:
    """Binary cross-entropy for each region, and for the image through its maximum logit."""
    is_labeled = category >= 0
    logits = logits.masked_fill(~is_labeled, -1e4)
    region_losses = F.binary_cross_entropy_with_logits(
        logits, category.clamp(min=0), reduction="none"
    )
    image_losses = F.binary_cross_entropy_with_logits(
        logits.amax(-1), category.amax(-1).clamp(min=0), reduction="none"
    )
    return (
        masked_mean(region_losses, is_labeled) + masked_mean(image_losses, is_labeled.any(-1)) / 2
    )
