"""Nagaraja et al.'s four objectives, with the margin per word as their released code has it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.config.training import MilConfig
from refexp.modeling.speaker_listener.losses import likelihood_loss
from refexp.modeling.text.decoder import compute_token_log_probs
from refexp.modeling.text.phrase_batch import PhraseBatch

PADDED_LENGTH = 10  # the authors divide by their fixed sequence length, not by real tokens


def select_latent_by_word(positive: Tensor, phrases: PhraseBatch) -> tuple[Tensor, Tensor]:
    """The released code's latent context: each logit's maximum over the bag, word by word.

    From logits (tokens, C, words): log p* (P, T), and the pair behind each true word (P, T, 1).
    """
    target_ids = phrases.packing.pack(phrases.ids)[:, None, None]
    chosen = phrases.packing.unpack(positive.take_along_dim(target_ids, -1).argmax(1))
    return compute_token_log_probs(positive.max(1, keepdim=True).values, phrases)[..., 0], chosen


def select_latent_by_sentence(positive: Tensor, phrases: PhraseBatch) -> tuple[Tensor, Tensor]:
    """One latent context explains the whole sentence, as in the paper's text.

    p(S) is the mean over the bag, and p* is each word's factor in it. With a per-word choice, one
    context could explain the landmark's color and another its shape.
    """
    prefix_log_probs = F.pad(compute_token_log_probs(positive, phrases), (0, 0, 1, 0)).cumsum(
        1
    )  # (P, 1 + T, C)
    return prefix_log_probs.logsumexp(-1).diff(dim=1), prefix_log_probs[:, -1:].argmax(
        -1, keepdim=True
    )


def compute_bag_margin_loss(
    latent: Tensor,  # (P, T) log p* of each true word; zero at padding
    negative_log_probs: Tensor,  # (P, T, K) the same words' log-probabilities under K other pairs
    mask: Tensor,  # (P, T, K) False where the hinge does not apply
    pair_count: Tensor,  # (P,) how many of the K exist
    *,
    margin: float,
) -> Tensor:
    """T(Q): the likelihood of the latent pair, and its margin over each pair of Q."""
    hinge = (margin - latent[..., None] + negative_log_probs).clamp(min=0).masked_fill(~mask, 0)
    return (hinge.sum((1, 2)) / pair_count.clamp(min=1) - latent.sum(1)).mean() / PADDED_LENGTH


def compute_context_loss(
    config: MilConfig,
    positive: Tensor,  # (tokens, C, words) logits of (R, C_k); the last context is the image
    swapped: Tensor,  # (tokens, C, words) logits of (C_k, R)
    negative: Tensor,  # (tokens, K, words) logits of (N_k, I)
    negative_mask: Tensor,  # (P, K) False where an image has too few negatives
    phrases: PhraseBatch,
) -> Tensor:
    """Without a bag, `positive` needs only the image's pair, and unused tensors may be empty."""
    words = phrases.mask[..., None]  # (P, T, 1)
    with_bags = config.objective in ("negative_bag", "both_bags")
    select_latent = select_latent_by_word if config.latent == "word" else select_latent_by_sentence
    latent, chosen = select_latent(positive if with_bags else positive[:, -1:], phrases)
    if config.objective == "likelihood":
        return likelihood_loss(latent, phrases.lengths)

    def compute_margin_loss(logits: Tensor, mask: Tensor, pair_count: Tensor) -> Tensor:
        negative_log_probs = compute_token_log_probs(logits, phrases)
        return compute_bag_margin_loss(
            latent, negative_log_probs, mask, pair_count, margin=config.margin
        )

    loss = compute_margin_loss(negative, words & negative_mask[:, None], negative_mask.sum(1))
    contexts = torch.full_like(phrases.lengths, positive.shape[1])
    if with_bags:
        loss = loss + compute_margin_loss(swapped, words, contexts)
    if config.objective == "both_bags":
        is_other_context = torch.arange(positive.shape[1], device=chosen.device) != chosen
        loss = loss + 2 * compute_margin_loss(positive, words & is_other_context, contexts)
    return loss
