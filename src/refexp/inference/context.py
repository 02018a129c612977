"""One image's candidates with the open-vocabulary networks: parsing and composition."""

from collections.abc import Callable, Collection, Iterable, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from PIL import Image
from torch import Tensor

from refexp.config.generation import GenerationConfig
from refexp.config.training import InferenceConfig
from refexp.inference.ensemble_grounder import EnsembleGrounder
from refexp.inference.parsing import parse_with_names
from refexp.modeling.backbones.base import Backbone
from refexp.modeling.composer.candidate_features import CandidateFeatures, score_names
from refexp.modeling.composer.graph import Graph, GraphRows
from refexp.modeling.composer.graph_builder import build_graph
from refexp.modeling.composer.label_priors import LabelPriors
from refexp.modeling.composer.network import Composer
from refexp.modeling.composer.outputs import ComposerOutput, Residuals
from refexp.modeling.text.embeddings import TextEmbedder
from refexp.records import Box
from refexp.structures.parse_tree import Entity, Parse
from refexp.text import check_new_words

SceneCache = MutableMapping[str, Any]
"""Outputs of the frozen networks for one image. They do not depend on the candidates."""


class OpenVocabularyNetworks(NamedTuple):
    """A bundle's networks for any noun."""

    parse: Callable[[str], Parse]
    composer: Composer
    text_embedder: TextEmbedder
    embed_phrase: Callable[[str], Tensor]  # the raw output (D,) of the backbone's text tower
    backbone: Backbone
    class_names: Sequence[str]
    custom_classes: Sequence[str]  # the last of `class_names`, if a user's data added a head
    in_domain_nouns: Collection[str]  # those of the phrases that the ensemble was trained on
    generation: GenerationConfig


class Composition(NamedTuple):
    """The composer's output for one phrase, over the scene's N boxes. Tensors are on the CPU."""

    probs: Tensor  # (N,) sums to 1
    member_probs: Tensor  # (N,) of being among the targets of a plural
    is_shortlisted: Tensor  # (N,)
    contexts: Tensor  # (N,) index of each box's landmark in `candidate_features`, or -1
    answer: list[int]
    is_plural: bool
    presence_logit: float
    correctness_logit: float
    certainty: float  # 1 if labels and geometry determine the answer
    is_unverified: bool  # the count is wrong, or the tree cannot be evaluated reliably


@dataclass(frozen=True)
class SceneContext:
    networks: OpenVocabularyNetworks
    ensemble: EnsembleGrounder
    encode_candidates: Callable[[], CandidateFeatures]
    size: tuple[int, int]
    labels: Sequence[str] = ()  # the caller's, with "" for none
    label_scores: Sequence[float] = ()  # an external detector's confidences
    image: Image.Image | None = None
    cache: SceneCache = field(default_factory=dict)

    @cached_property
    def candidate_features(self) -> CandidateFeatures:
        """The scene's boxes, then any proposals that serve only as landmarks."""
        return self.encode_candidates()

    @property
    def box_count(self) -> int:
        return len(self.ensemble.boxes)

    @property
    def decoding(self) -> InferenceConfig:
        return self.ensemble.decoding

    @cached_property
    def known_names(self) -> frozenset[str]:
        """The learned class names and the caller's labels."""
        return frozenset((*self.networks.class_names, *self.labels)) - {""}

    def with_labels(self, labels: Sequence[str]) -> Self:
        return replace(self, labels=labels, encode_candidates=lambda: self.candidate_features)

    def get_box(self, index: int) -> Box:
        """Return the pixel box at `index` of `candidate_features`."""
        if index < self.box_count:
            return self.ensemble.boxes[index]
        pixels = self.candidate_features.boxes[index].cpu().double() * torch.tensor(self.size * 2)
        x_min, y_min, x_max, y_max = pixels.round(decimals=2).tolist()
        return x_min, y_min, x_max, y_max

    def score_names(self) -> tuple[Tensor, Tensor]:
        """Return the detector's and the backbone's scores (candidates, names) for the name bank."""
        bank, config = self.networks.text_embedder.bank, self.networks.composer.config
        return score_names(self.candidate_features, bank, config.features)

    def get_cached[T](self, key: str, compute: Callable[[], T]) -> T:
        if (value := self.cache.get(key)) is None:
            value = self.cache[key] = compute()
        return value

    def check_new_words(self, texts: Iterable[str]) -> None:
        """Limit the words and names that the bundle lacks, as each costs a text tower pass."""
        vocabulary, names = self.ensemble.modules.vocabulary, self.networks.text_embedder.rows
        check_new_words([t for t in texts if t and t not in vocabulary and t not in names])

    def parse_phrase(self, phrase: str) -> Parse:
        return parse_phrase(self.networks, phrase, self.known_names)

    def get_shortlist_size(self, tree: Entity) -> int:
        is_plural = tree.count != 1 or bool(tree.conjuncts)
        size = self.decoding.plural_shortlist if is_plural else self.decoding.shortlist
        return min(size, len(self.candidate_features.boxes))

    @torch.no_grad()
    def build_graph(
        self, trees: Sequence[Entity], among: Sequence[int] | None = None
    ) -> tuple[Graph, GraphRows]:
        features = self.candidate_features
        indexes = torch.arange(len(features.boxes), device=features.boxes.device)
        allowed = indexes < self.box_count
        if among is not None:  # the caller vouches for these, as for given boxes
            allowed = torch.isin(indexes, indexes.new_tensor(among))
            features = features._replace(given=features.given | allowed)
        return build_graph(
            self.networks.text_embedder,
            features,
            LabelPriors(self.networks.class_names, self.labels, self.label_scores),
            trees,
            allowed=allowed,
            size=self.size,
            shortlist=min(map(self.get_shortlist_size, trees)),
            config=self.networks.composer.config,
        )

    @torch.no_grad()
    def run_composer(self, graph: Graph, residuals: Residuals | None = None) -> ComposerOutput:
        return self.networks.composer(graph, self.decoding.pooling, residuals)

    def split_output(self, graph: Graph, output: ComposerOutput) -> list[Composition]:
        """Return each phrase's part of `output`, indexed by the scene's boxes."""
        is_valid = graph.valid_mask[graph.roots]
        columns = graph.shortlists[graph.roots].where(is_valid, self.box_count)

        def scatter_to_boxes(values: Tensor, fill_value: float = 0) -> Tensor:
            """(P, S) -> (P, N)"""
            padded = values.new_full((len(values), self.box_count + 1), fill_value)
            return padded.scatter(1, columns, values)[:, :-1].cpu()

        member_probs = output.members.sigmoid()
        probs = (member_probs + 1e-12).where(output.is_plural[:, None], output.choice.exp())
        fields = (
            torch.nn.functional.normalize(scatter_to_boxes(probs), p=1, eps=1e-30),
            scatter_to_boxes(member_probs),
            scatter_to_boxes(is_valid),
            scatter_to_boxes(output.contexts, -1),
            output.get_answer_indexes(graph),
            output.is_plural.tolist(),
            output.presence_logit.tolist(),
            output.correctness_logit.tolist(),
            output.certainty.tolist(),
            (output.has_count_mismatch | output.is_unverified).tolist(),
        )
        return [Composition(*values) for values in zip(*fields, strict=True)]


def parse_phrase(networks: OpenVocabularyNetworks, phrase: str, names: Collection[str]) -> Parse:
    parse = parse_with_names(networks.parse, phrase, names)
    # The parser may take a rare noun, such as "rucksack", for another language.
    is_known = parse.target.noun in networks.text_embedder.rows
    return replace(parse, english_prob=1.0) if is_known else parse
