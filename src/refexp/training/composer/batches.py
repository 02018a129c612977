"""Builds one image's training batches, under each input condition of inference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.data.synthetic.query_sampler import SceneGraph
from refexp.modeling.composer.candidate_encoder import CandidateEncoder
from refexp.modeling.composer.candidate_features import CandidateFeatures
from refexp.modeling.composer.config import ComposerNetworkConfig
from refexp.modeling.composer.graph_builder import build_graph
from refexp.modeling.composer.label_priors import LabelPriors
from refexp.modeling.detectors.open_vocabulary import OPEN
from refexp.modeling.detectors.sources import BoxHeadSource, Proposer
from refexp.modeling.extraction.store import FeatureStore
from refexp.modeling.text.embeddings import TextEmbedder
from refexp.records import Record
from refexp.structures.candidates import GIVEN, Candidates
from refexp.structures.parse_tree import Parse
from refexp.training.candidates import load_features_and_boxes
from refexp.training.composer.labels import build_labels
from refexp.training.composer.objective import VARIANT_COUNT, Batch
from refexp.training.composer.samples import SampleGenerator
from refexp.training.composer.scene_graphs import build_scene_graph

_SHORTLIST_SIZE = 20
# Per-image probabilities. Most images have no class head or labels, as in zero-shot use.
_CLASS_HEAD_PROB, _OPAQUE_NAME_PROB, _LABELS_PROB, _BOX_HEAD_PROB = 0.3, 0.3, 0.1, 0.25
_NOISE_PROB, _NOISE_SCALE = 0.55, 1.0
_CACHE_SIZE = 5_000  # images, about 700 kB each
_BOX_HEAD = BoxHeadSource.name


CandidatesBySource = Mapping[str, CandidateFeatures]


@dataclass(frozen=True)
class StoredCandidateLoader:
    store: FeatureStore
    proposer: Proposer
    candidate_encoder: CandidateEncoder

    @torch.no_grad()
    def __call__(self, record: Record) -> CandidatesBySource:
        """Return CPU features for the ground-truth, open-vocabulary and box head candidates."""
        features, boxes = load_features_and_boxes(
            record, self.store, self.candidate_encoder.backbone.device
        )
        sources = [
            Candidates.given(boxes),
            *(self.proposer(features, s) for s in (OPEN, _BOX_HEAD)),
        ]
        pools = {
            candidates.origin: self.candidate_encoder(features, candidates)
            for candidates in sources
        }
        return {
            name: CandidateFeatures(*(values.cpu() for values in pool))
            for name, pool in pools.items()
        }


class _QueryNoise(TextEmbedder):
    """A lexicon that adds noise to noun embeddings, independently for each network.

    The frozen networks score the training classes unusually well. Mixing in other nouns simulates
    their uncertainty on rare nouns.
    """

    def __init__(
        self, lexicon: TextEmbedder, noise_scale: float, scene_graph: SceneGraph, rng: Random
    ) -> None:
        vars(self).update(vars(lexicon))
        self.noise_scale, self.rng, self.image_nouns = (
            noise_scale,
            rng,
            sorted(set(scene_graph.nouns) - {""}),
        )

    def embed_nouns(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        embeddings = list(super().embed_nouns(texts))
        for network in range(2 if self.noise_scale and self.image_nouns else 0):
            image_noise, bank_noise = (
                super(_QueryNoise, self).embed_nouns(self.rng.choices(names, k=len(texts)))[network]
                for names in (self.image_nouns, self.bank.names)
            )
            weights = self.noise_scale * torch.tensor(
                [[self.rng.random() for _ in texts] for _ in range(2)]
            )
            mixed = (
                embeddings[network]
                + 0.7 * weights[0, :, None] * image_noise
                + weights[1, :, None] * bank_noise
            )
            # Restore the norm, since a mean of unit vectors is closer to every box than its terms.
            center = self.center if network == 0 else 0
            spread = (embeddings[network] - center).norm(dim=-1, keepdim=True)
            total = 1 + 0.7 * weights[0, :, None] + weights[1, :, None]
            embeddings[network] = center + spread * F.normalize(mixed / total - center, dim=-1)
        return embeddings[0], embeddings[1]


class BatchBuilder:
    def __init__(
        self,
        load_candidates: Callable[[Record], CandidatesBySource],
        lexicon: TextEmbedder,
        class_names: Sequence[str],  # of all class heads
        labeled_classes: Sequence[str],  # annotated here, so their absence is known
        parses: Mapping[str, Parse],
        config: ComposerNetworkConfig,
    ) -> None:
        self.config = config
        self.load_candidates, self.lexicon, self.class_names = load_candidates, lexicon, class_names
        self.sample_generator, self.labeled_classes = SampleGenerator(parses), labeled_classes
        self._cache: dict[str, list[Batch | None]] = {}

    def __call__(self, record: Record, variant: int) -> Batch | None:
        """Return the deterministic batch for `record`. `variant` 1 uses ground-truth boxes."""
        if record.id in self._cache:
            return self._cache[record.id][variant]
        pools, rng = self.load_candidates(record), Random(record.id)
        scene_graph = build_scene_graph(
            record, pools[GIVEN], pools[OPEN], self.lexicon, self.labeled_classes, rng
        )
        batches = [
            self._build_batch(record, scene_graph, pools, index, rng)
            for index in range(VARIANT_COUNT)
        ]
        if len(self._cache) < _CACHE_SIZE:
            self._cache[record.id] = batches
        return batches[variant]

    @torch.no_grad()
    def _build_batch(
        self,
        record: Record,
        scene_graph: SceneGraph,
        pools: CandidatesBySource,
        variant: int,
        rng: Random,
    ) -> Batch | None:
        size = (record.width, record.height)
        pool, priors, noise_scale = (
            pools[OPEN],
            LabelPriors(),
            _NOISE_SCALE * (rng.random() < _NOISE_PROB),
        )
        uses_box_head = variant == 2 and rng.random() < _BOX_HEAD_PROB
        if variant == 1:
            pool = pools[GIVEN].append_landmarks(pool, self.config.features)
        elif uses_box_head:
            pool = pools[_BOX_HEAD]
        samples = self.sample_generator.generate_samples(
            record, scene_graph, rng, proposed=variant != 1 and not uses_box_head
        )
        if not (samples and len(pool.boxes)):
            return None
        if variant == 1 and rng.random() < _LABELS_PROB:
            priors = LabelPriors(labels=scene_graph.nouns[: len(record.regions)])
        elif rng.random() < _CLASS_HEAD_PROB:
            priors = LabelPriors(self.class_names)
            if rng.random() < _OPAQUE_NAME_PROB:  # simulates opaque custom class names
                noise_scale = 6 * _NOISE_SCALE
        graph, rows = build_graph(
            _QueryNoise(self.lexicon, noise_scale, scene_graph, rng),
            pool,
            priors,
            [sample.entity for sample in samples],
            allowed=pool.given if variant == 1 else ~pool.given,
            size=size,
            shortlist=_SHORTLIST_SIZE,
            config=self.config,
            can_grow=False,  # graphs are joined into batches
        )
        return graph, build_labels(samples, scene_graph, size, pool, graph, rows.entities)
