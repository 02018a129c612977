"""Operations on independent probabilities, which are exact when the inputs are 0 or 1."""

import torch
import torch.nn.functional as F
from torch import Tensor

FALSE_LOG_PROB = -40.0  # stands for log(0), and keeps gradients finite
_EPSILON = 1e-6
_MAX_ENUMERATED_COUNT = 12  # larger counts use the normal approximation


def to_log_prob(probs: Tensor) -> Tensor:
    return probs.clamp(min=1e-30).log().where(probs > 0, FALSE_LOG_PROB)


def to_prob(log_probs: Tensor) -> Tensor:
    return log_probs.exp().where(log_probs > FALSE_LOG_PROB, 0)


def to_logit(probs: Tensor) -> Tensor:
    return probs.logit(1e-4)


def compute_any_prob(probs: Tensor, dim: int = -1) -> Tensor:
    """Return the probability that at least one of the events along `dim` occurs."""
    return 1 - (1 - probs).prod(dim)


def compute_rank_probs(ahead_probs: Tensor, rank_mask: Tensor) -> Tensor:
    """Return the probability (E, S) that each candidate has a rank in `rank_mask` (E, K).

    `ahead_probs` (E, S, J) is the probability that j is an instance ordered before the candidate.
    """
    # Each run of ranks is the difference of the count's distribution function at its two edges.
    edges = F.pad(rank_mask.float(), (1, 1)).diff()  # (E, K + 1)
    positions = edges.abs().topk(int(edges.count_nonzero(1).max())).indices
    signs = edges.gather(1, positions)
    bounds = (positions - 1).where(signs != 0, -1)[:, None].expand(-1, ahead_probs.shape[1], -1)
    return (compute_count_cdf(ahead_probs, bounds) * -signs[:, None]).sum(-1).clamp(0, 1)


def compute_count_cdf(probs: Tensor, bounds: Tensor) -> Tensor:
    """Return the probability (..., B) that at most `bounds` of the events `probs` (..., J) occur.

    Certain events are counted directly, so they cost O(J) for any bound.
    """
    is_certain = probs > 1 - _EPSILON
    probs = probs.where(~is_certain & (probs > _EPSILON), 0)
    bounds = bounds - is_certain.sum(-1, keepdim=True)
    uncertain_count = probs.count_nonzero(-1)[..., None]
    is_open = (bounds >= 0) & (bounds < uncertain_count)
    if not is_open.any():
        return (bounds >= 0).to(probs.dtype)
    max_count = min(int(bounds[is_open].max()), _MAX_ENUMERATED_COUNT)
    cdf = _compute_count_pmf(probs, max_count).cumsum(-1).gather(-1, bounds.clamp(0, max_count))
    mean, variance = probs.sum(-1, keepdim=True), (probs * (1 - probs)).sum(-1, keepdim=True)
    normal_cdf = torch.special.ndtr((bounds + 0.5 - mean) / (variance + _EPSILON).sqrt())
    cdf = cdf.clamp(max=1).where(bounds <= max_count, normal_cdf)
    return cdf.where(is_open, (bounds >= 0).to(probs.dtype))


def _compute_count_pmf(probs: Tensor, max_count: int) -> Tensor:
    """Return the Poisson binomial distribution (..., max_count + 1) of `probs` (..., J).

    It is prod(1 - p) times the elementary symmetric polynomials of the odds.
    """
    probs = probs.clamp(max=0.995)
    odds, polynomials = probs / (1 - probs), [torch.ones_like(probs[..., 0])]
    prefix = torch.ones_like(probs)
    for _ in range(max_count):
        partial_sums = (odds * prefix).cumsum(-1).clamp(max=1e30)
        prefix = F.pad(partial_sums[..., :-1], (1, 0))
        polynomials.append(partial_sums[..., -1])
    log_none = (-probs).log1p().sum(-1, keepdim=True)
    return (log_none + (torch.stack(polynomials, dim=-1) + 1e-12).log()).exp()
