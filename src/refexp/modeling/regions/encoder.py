"""Pooling and classifying candidates from any source, in both training and inference."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.data.synthetic.category_phrases import normalize_category
from refexp.modeling.architectures import ARCHITECTURES
from refexp.modeling.backbones.base import Backbone
from refexp.modeling.base import NetworkConfig
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.structures.candidates import Candidates
from refexp.structures.geometry import box_centers
from refexp.structures.image_features import ImageFeatures
from refexp.structures.regions import Regions

_SHAPE_FEATURE_COUNT = 5


class RegionEncoder(nn.Module):
    center: Tensor  # (V, D) the mean of each view over training regions

    def __init__(self, config: NetworkConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.raw_views = ARCHITECTURES[config.architecture].reads_fc7
        self.category_ids = {name: index for index, name in enumerate(vocabulary.categories)}
        self.probe = nn.Linear(
            2 * config.dimensions + _SHAPE_FEATURE_COUNT, len(vocabulary.categories)
        )
        self.register_buffer("center", torch.zeros(config.views, config.dimensions))

    def forward(
        self,
        backbone: Backbone,
        features: ImageFeatures,
        candidates: Candidates,
        probe: nn.Module | None = None,
    ) -> Regions:
        """Encode `candidates`. `probe` replaces the trained probe on its training images."""
        image = F.pad(features.size, (2, 0)).float()[None]
        pooled = self.views(backbone, features, torch.cat([candidates.boxes, image]))
        views, image_views = pooled[:-1], pooled[-1:]
        logits = (probe or self.probe)(
            self.compute_probe_features(backbone, views, features, candidates.boxes)
        )
        return Regions(
            boxes=features.normalize_boxes(candidates.boxes)[None],
            views=views[None],
            categories=self._blend_labels(logits.softmax(-1), candidates)[None],
            objectness=candidates.scores[None],
            mask=torch.ones_like(candidates.scores, dtype=torch.bool)[None],
            image_vector=backbone.view(image_views, "object")
            if self.raw_views
            else _summarize_views(backbone, image_views),
        )

    def views(self, backbone: Backbone, features: ImageFeatures, boxes: Tensor) -> Tensor:
        """Return pooled views (N, V, D), rounded to float16 to match stored candidates."""
        views = backbone.pool(features, boxes)
        return (views if self.raw_views else self.normalize_views(views)).half().float()

    def normalize_views(self, views: Tensor) -> Tensor:
        return F.normalize(views - self.center, dim=-1)

    def compute_probe_features(
        self, backbone: Backbone, views: Tensor, features: ImageFeatures, boxes: Tensor
    ) -> Tensor:
        """Return the category probe's input (N, 2 D + 5): appearance, size and shape."""
        views = self.normalize_views(views) if self.raw_views else views
        sides = ((boxes[:, 2:] - boxes[:, :2]) / features.size.max()).clamp(0.005, 1).log()
        size, aspect = sides.mean(1) + 2, sides[:, 0] - sides[:, 1]
        height = 2 * box_centers(features.normalize_boxes(boxes))[:, 1] - 1
        shape_features = torch.stack(
            [size, size.square() / 2, aspect, aspect.square(), height], dim=1
        )
        detail = backbone.view(views, backbone.detail_view)
        return torch.cat(
            [_summarize_views(backbone, views), detail / 1.5, shape_features / 1.5], dim=1
        )

    def _blend_labels(self, category_probs: Tensor, candidates: Candidates) -> Tensor:
        """Interpolate `category_probs` (N, K) toward each label that is a known category."""
        ids = [self.category_ids.get(normalize_category(label), 0) for label in candidates.labels]
        label_ids = category_probs.new_tensor(ids, dtype=torch.long)
        weight = (label_ids > 0) * candidates.scores * candidates.label_weight
        return category_probs.lerp(
            F.one_hot(label_ids, category_probs.shape[1]).float(), weight[:, None]
        )


def _summarize_views(backbone: Backbone, views: Tensor) -> Tensor:
    """(N, V, D) -> (N, D) one unit vector a region."""
    return F.normalize(backbone.sum_views(views), dim=-1)
