"""The listener's scores from the embedding space that words and regions share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.modeling.base import NetworkConfig, build_mlp, register_constant
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.structures import geometry
from refexp.structures.regions import Regions

_SCALE = 10.0  # brings cosines to the size of logits
_HIDDEN_SIZE = 48


class WordAlignment(nn.Module):
    """Weighs each word's cosine with each view of a region, then compares regions by the result."""

    category_vectors: Tensor

    def __init__(self, config: NetworkConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        # (K, D)
        register_constant(self, "category_vectors", vocabulary.lookup(vocabulary.categories))
        # A word may describe a view of the region, its predicted category, or a nearby landmark;
        # the last output selects the head noun.
        self.roles = nn.Linear(config.width, config.views + 3)
        self.presence = build_mlp(config.views + 8 + 8, _HIDDEN_SIZE, 1)
        self.presence_phrase = nn.Linear(config.width, 8)
        self.category_head = nn.Linear(config.width, len(vocabulary.categories), bias=False)
        self.category_gate = nn.Linear(config.width, 1)
        self.evidence = nn.Linear(
            3 * geometry.RELATION_DIM + geometry.LOCATION_DIM + 3, _HIDDEN_SIZE
        )
        self.phrase = nn.Linear(config.width, 2 * _HIDDEN_SIZE)

    def forward(
        self,
        phrases: PhraseBatch,
        states: Tensor,  # (P, T, W)
        summary: Tensor,  # (P, W)
        regions: Regions,
        relations: Tensor,  # (B, N, N, R)
        score: Tensor,  # (B, S, N) from learned vectors alone
        presence: Tensor,  # (B, S, N) likewise
    ) -> tuple[Tensor, Tensor]:
        """Return the refined `score` and `presence`."""
        images = len(regions.boxes)
        roles = self.roles(states).float()  # (P, T, V + 3)
        noun_weights = roles[..., -1:].masked_fill(~phrases.mask[..., None], -1e4).softmax(1)
        weights = torch.cat([F.softplus(roles[..., :-1]), noun_weights], dim=-1)
        vectors = phrases.packing.unpack(phrases.vectors.to(states.dtype))  # (P, T, D)
        queries = phrases.by_image(weights.mT @ vectors, images)  # (B, S, V + 3, D)
        subject, category, landmark, noun = queries.split([regions.views.shape[2], 1, 1, 1], dim=2)
        object_view = regions.object_view  # (B, N, D)
        category_embeddings = regions.categories @ self.category_vectors  # (B, N, D)

        # (B, S, N)
        appearance = _SCALE * (subject.flatten(2) @ regions.views.flatten(2).mT).float()
        score = score + appearance + _SCALE * (category[:, :, 0] @ category_embeddings.mT)
        summary = phrases.by_image(summary, images)
        # The log-probability that phrase and region mean the same category. A small object's own
        # category is often only its second prediction, which a cosine would all but ignore.
        category_logits = 3 * _SCALE * F.linear(
            noun[:, :, 0], self.category_vectors
        ) + self.category_head(summary)
        agreement = ((category_logits.softmax(-1) @ regions.categories.mT).float() + 1e-3).log()
        score = score + agreement * self.category_gate(summary).sigmoid()
        presence = self._predict_presence(
            noun[:, :, 0], summary, regions, category_embeddings, agreement, presence
        )
        landmarks = _SCALE * (landmark[:, :, 0] @ object_view.mT).float()
        return score + self._compare(
            summary, regions, relations, appearance, presence, landmarks
        ), presence

    def _predict_presence(
        self,
        noun: Tensor,
        summary: Tensor,
        regions: Regions,
        category_embeddings: Tensor,
        agreement: Tensor,
        learned: Tensor,
    ) -> Tensor:
        """(B, S, N) the logit that each region is of the category that the phrase names."""
        noun_cosines = (noun @ regions.views.flatten(1, 2).mT).unflatten(
            2, regions.views.shape[1:3]
        )
        best_name = F.linear(regions.object_view, self.category_vectors).amax(-1)  # (B, N)
        scalars = torch.broadcast_tensors(
            _SCALE * (noun @ category_embeddings.mT) / 2,
            _SCALE * (noun @ regions.image_vector[..., None]),
            _SCALE * best_name[:, None],
            regions.categories[:, None, :, 0],
            regions.objectness[:, None],
            geometry.box_sizes(regions.boxes).prod(-1).log()[:, None] / 4,
            agreement / 2 + 1,
            learned,
        )
        phrase = self.presence_phrase(summary)[:, :, None].expand(-1, -1, regions.count, -1)
        evidence = torch.cat([_SCALE * noun_cosines, torch.stack(scalars, dim=-1), phrase], dim=-1)
        return learned + self.presence(evidence)[..., 0] + _SCALE * noun_cosines[..., 0]

    def _compare(
        self,
        summary: Tensor,
        regions: Regions,
        relations: Tensor,
        appearance: Tensor,
        presence: Tensor,
        landmarks: Tensor,
    ) -> Tensor:
        """Return context scores (B, S, N) from same-category distractors, similar-looking
        distractors and the landmark.

        For example, "left cup" is the cup with no cup to its left.
        """
        padding = ~regions.mask[:, None]
        weight = geometry.compute_salience(regions.boxes) * (0.05 + 0.95 * regions.objectness)
        distractor_weights = presence.sigmoid() * weight[:, None]
        similar_weights = (
            (appearance + distractor_weights.clamp(min=1e-6).log())
            .masked_fill(padding, -1e4)
            .softmax(-1)
        )
        landmark = landmarks.masked_fill(padding, -1e4).softmax(-1)
        # (B, S, 3, N)
        context_weights = torch.stack([distractor_weights, similar_weights, landmark], dim=2)
        context_counts = torch.einsum("bscj,bijr->bsicr", context_weights, relations).flatten(3)
        location = geometry.encode_location(regions.boxes)[:, None].expand(
            -1, summary.shape[1], -1, -1
        )
        region_weights = torch.stack([presence.sigmoid(), similar_weights, landmark], dim=-1)
        evidence = self.evidence(
            torch.cat([3 * context_counts.float().log1p(), location, 2 * region_weights], dim=-1)
        )
        shift, gain = self.phrase(summary)[:, :, None].chunk(2, dim=-1)  # (B, S, 1, H)
        return (F.gelu(evidence + shift) * gain).float().sum(-1) / 2
