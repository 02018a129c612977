"""A loaded bundle, which encodes images into scenes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Self

import torch
from PIL import Image
from torch import nn

from refexp.boxes import check_boxes
from refexp.checkpoint.bundle import STARTER, Bundle
from refexp.data.synthetic.category_phrases import normalize_category
from refexp.devices import select_device, uses_onednn_kernels
from refexp.errors import InputError
from refexp.images import ChannelOrder, ImageSource, open_image
from refexp.inference.argument_checks import check_choice, check_labels, check_scores
from refexp.inference.composer_grounder import ComposerGrounder
from refexp.inference.context import OpenVocabularyNetworks, SceneCache, SceneContext, parse_phrase
from refexp.inference.detections import check_channel_order_given, is_detections, unpack_detections
from refexp.inference.ensemble import EnsembleNetworks
from refexp.inference.ensemble_grounder import EnsembleGrounder
from refexp.inference.grounder import Grounder
from refexp.inference.postprocessor import PostProcessor
from refexp.inference.scene import Scene
from refexp.modeling.composer.candidate_encoder import CandidateEncoder
from refexp.modeling.composer.network import Composer
from refexp.modeling.detectors.open_vocabulary import OPEN, OpenDetector
from refexp.modeling.detectors.sources import Proposer, ProposerContext
from refexp.modeling.extraction.extractor import Extractor, to_box_tensor
from refexp.modeling.layers.kernels import PackedLinear, replace_layers
from refexp.modeling.parser.network import Parser
from refexp.modeling.regions.network import RegionModel
from refexp.modeling.segmenters.sam import Sam
from refexp.modeling.text.embeddings import TextEmbedder
from refexp.records import Box
from refexp.results import MODES, HeatMap
from refexp.structures.candidates import GIVEN, Candidates
from refexp.structures.image_features import ImageFeatures
from refexp.structures.regions import Regions
from refexp.text import check_phrases

_PARSE_CACHE_SIZE = _TEXT_CACHE_SIZE = 4_096


class Model:
    def __init__(
        self,
        bundle: Bundle,
        device: torch.device,
        candidates: str | None = None,
        mode: str = "accurate",
    ) -> None:
        manifest = bundle.manifest
        self.bundle, self.id, self.device = bundle, bundle.id, device
        self.mode = check_choice(mode, MODES, "mode")
        self.sources = list(manifest.calibration)  # of candidates, "given" among them
        self.candidates = (
            manifest.candidates if candidates is None else self._check_source(candidates)
        )
        self.extractor = Extractor.from_spec(manifest.features, device)
        self.ensemble_networks = EnsembleNetworks(bundle.directory, device)
        regions = RegionModel.open(bundle.directory, self.ensemble_networks.vocabulary)
        self._region_encoder = regions.to(device).requires_grad_(False).encoder
        detector, self.open_vocabulary_networks = None, None
        if Composer.file in manifest.checksums:
            detector = OpenDetector.open(bundle.directory, manifest.proposal_filter, device)
            assert detector is not None
            self.open_vocabulary_networks = self._load_open_vocabulary_networks(detector)
            self._candidate_encoder = CandidateEncoder(
                self.extractor.backbone,
                regions.encoder,
                detector,
                self.open_vocabulary_networks.composer.config.features,
            )
        self._proposer = Proposer(ProposerContext(regions, detector, manifest.proposal_filter))
        self.sam = cache(partial(Sam, manifest.segmenter, device))  # loaded by the first call

    @classmethod
    def load(
        cls,
        bundle: str | PathLike[str] | None = None,
        *,
        device: str | None = None,
        candidates: str | None = None,
        mode: str = "accurate",
    ) -> Self:
        return cls(
            Bundle.open(STARTER if bundle is None else Path(bundle)),
            select_device(device),
            candidates,
            mode,
        )

    def __reduce__(self) -> tuple[Callable[..., Model], tuple[object, ...]]:
        """Pickle as a reference to the bundle: oneDNN's packed weights cannot be serialized."""
        directory = self.bundle.source_directory or self.bundle.directory
        candidates = None if self.candidates == self.bundle.manifest.candidates else self.candidates
        return _reload_model, (directory, self.id, str(self.device), candidates, self.mode)

    def encode(
        self,
        image: ImageSource,
        boxes: object = None,
        labels: object = None,
        *,
        scores: object = None,
        channel_order: ChannelOrder | None = None,
    ) -> Scene:
        """Run the first pass on `image`. Without `boxes`, the model proposes its own candidates.

        `labels` has the caller's class name, or None, for each of `boxes`. `scores` has a
        detector's confidence in each; without it, every box and label is taken as correct.
        A `supervision.Detections` brings its own class names, confidences and masks.
        `channel_order` is that of an array: "rgb" by default, but required with `Detections`.
        """
        pil_image, detections = open_image(image, channel_order), None
        if is_detections(boxes):
            check_channel_order_given(image, channel_order)
            detections, (boxes, names) = boxes, unpack_detections(boxes, pil_image.size)
            labels = names if labels is None else labels
            scores = getattr(detections, "confidence", None) if scores is None else scores
        checked = None if boxes is None else check_boxes(boxes, pil_image.size)
        scene = self._encode(
            pil_image, checked, check_labels(labels, checked), check_scores(scores, checked)
        )
        scene.detections = detections
        return scene

    @property
    def custom_classes(self) -> list[str]:
        """The classes that fine-tuning added, which `detect_objects` detects by default."""
        networks = self.open_vocabulary_networks
        return list(networks.custom_classes) if networks else []

    def extract_nouns(self, phrases: Iterable[str]) -> list[str]:
        """Return every noun in `phrases` once, in the singular, as prompts for another detector."""
        if not (networks := self.open_vocabulary_networks):
            raise InputError("extract_nouns needs a parser, which this model does not have")
        names = frozenset(networks.class_names)
        trees = [parse_phrase(networks, text, names).target for text in check_phrases(phrases)]
        return list(dict.fromkeys(e.noun for tree in trees for e in tree.walk() if e.noun))

    def encode_all(
        self, images: Iterable[ImageSource], *, channel_order: ChannelOrder | None = None
    ) -> Iterator[Scene]:
        """Each image's scene, lazily and in order. The next is decoded while the networks run."""
        is_one = isinstance(images, str | bytes) or getattr(images, "ndim", None) == 3
        if is_one or not isinstance(images, Iterable):
            raise InputError("encode_all takes a list of images; use encode for one")
        return map(self._encode, _prefetch_images(images, channel_order))

    def heat_map(
        self,
        image: ImageSource,
        phrase: str,
        context: object = None,
        boxes: object = None,
        *,
        channel_order: ChannelOrder | None = None,
    ) -> HeatMap:
        """`Scene.heat_map` for a context that is any box, whether a candidate or not."""
        pil_image = open_image(image, channel_order)
        if is_detections(boxes):
            check_channel_order_given(image, channel_order)
        if context is None:
            return self.encode(pil_image, boxes).heat_map(phrase)
        try:
            context_boxes = check_boxes([context], pil_image.size)
        except InputError as error:
            raise InputError(str(error).replace("box 0", "the context", 1)) from None
        if boxes is None:
            scene = self.encode(pil_image)
            boxes = [scene.boxes[index] for index in scene.objects]
        candidates = [*context_boxes, *check_boxes(boxes, pil_image.size)]
        return self.encode(pil_image, candidates).heat_map(phrase, 0)

    def extract_features(
        self, images: Sequence[Image.Image], boxes: Sequence[Sequence[Box] | None]
    ) -> list[ImageFeatures]:
        """Run the frozen networks in one batch, on opened images and checked boxes."""
        detect = [given is None and self.candidates == "detector" for given in boxes]
        detect_open = [given is not None or self.candidates == OPEN for given in boxes]
        return self.extractor(images, [given or () for given in boxes], detect, detect_open)

    def can_reuse(self, features: ImageFeatures, boxes: Sequence[Box] | None) -> bool:
        """Return whether `features`, extracted earlier from the same image, serve for `boxes`."""
        if boxes is None:
            return self.candidates in (GIVEN, *self._proposer.available(features))
        has_detector_features = not self.open_vocabulary_networks or features.patch_keys is not None
        return has_detector_features and not self.extractor.backbone.needs_boxes

    def build_scene(
        self,
        features: ImageFeatures,
        boxes: Sequence[Box] | None,
        source: str | None = None,
        *,
        labels: object = None,
        scores: object = None,
        image: Image.Image | None = None,
        cache: SceneCache | None = None,
    ) -> Scene:
        """Build a scene from extracted `features`. Without `boxes`, `source` proposes them.

        Without `image`, the scene has no masks and verifies nothing. Scenes of one image may
        share a `cache` of its crop embeddings and printed text.
        """
        features, names = features.to(self.device), check_labels(labels, boxes)
        label_scores = check_scores(scores, boxes)
        if boxes is not None:
            candidates = Candidates.given(to_box_tensor(boxes).to(self.device), names)
        elif (source := source or self.candidates) == GIVEN:
            raise InputError("boxes is required, because this model has no candidate source")
        else:
            candidates = self._proposer(features, self._check_source(source))
            rounded = candidates.boxes.cpu().double().round(decimals=2).tolist()
            boxes = [(x0, y0, x1, y1) for x0, y0, x1, y1 in rounded]

        def encode_regions(indexes: Sequence[int]) -> Regions:
            selected = candidates.select(indexes)
            return self._region_encoder(self.extractor.backbone, features, selected)

        manifest = self.bundle.manifest
        calibration = manifest.calibration[candidates.origin]
        are_proposals = candidates.origin != GIVEN or label_scores is not None
        ensemble = EnsembleGrounder(
            self.ensemble_networks,
            calibration.ensemble,
            manifest.decoding,
            boxes=list(boxes),
            encode=encode_regions,
            active_indexes=candidates.prominent_indexes(),
            blank=bool(features.blank),
            postprocessor=PostProcessor(manifest.decoding, boxes, are_proposals),
        )
        grounder: Grounder = ensemble
        if self.open_vocabulary_networks:
            context = SceneContext(
                self.open_vocabulary_networks,
                ensemble,
                partial(self._candidate_encoder.encode_with_landmarks, features, candidates),
                features.width_height,
                labels=list(map(normalize_category, names or ())),
                label_scores=label_scores or (),
                image=image,
                cache={} if cache is None else cache,
            )
            grounder = ComposerGrounder(context, calibration, manifest.verifier, self.mode)
        return Scene(grounder, features, candidates, image, self.sam)

    def _encode(
        self,
        image: Image.Image,
        boxes: Sequence[Box] | None = None,
        labels: object = None,
        scores: object = None,
    ) -> Scene:
        (features,) = self.extract_features([image], [boxes])
        return self.build_scene(features, boxes, labels=labels, scores=scores, image=image)

    def _load_open_vocabulary_networks(self, detector: OpenDetector) -> OpenVocabularyNetworks:
        directory, word_vectors = self.bundle.directory, self.ensemble_networks.word_vectors
        parser = Parser.open(directory).to(self.device).requires_grad_(False)
        if uses_onednn_kernels(self.device):
            replace_layers(parser.layers, nn.Linear, PackedLinear)
        return OpenVocabularyNetworks(
            lru_cache(_PARSE_CACHE_SIZE)(lambda phrase: parser.parse([phrase])[0]),
            Composer.open(directory).to(self.device).requires_grad_(False),
            TextEmbedder(detector.bank, self.extractor.open_detector.embed_queries, word_vectors),
            lru_cache(_TEXT_CACHE_SIZE)(lambda text: word_vectors.text_tower([text])[0]),
            self.extractor.backbone,
            detector.class_names,
            detector.custom_classes,
            frozenset(self.bundle.manifest.in_domain_nouns),
            self.bundle.manifest.generation,
        )

    def _check_source(self, name: str) -> str:
        proposers = [source for source in self.sources if source != GIVEN]
        if name not in proposers:
            origins = " or ".join(proposers) or "the caller"
            raise InputError(f"this model's candidates come from {origins}, not {name!r}")
        return name


@lru_cache(maxsize=2)  # a pool unpickles the model with every task
def _reload_model(
    directory: Path, bundle_id: str, device: str, candidates: str | None, mode: str
) -> Model:
    model = Model.load(directory, device=device, candidates=candidates, mode=mode)
    if model.id != bundle_id:
        raise InputError(f"the bundle {directory} has changed since model {bundle_id} was loaded")
    return model


def _prefetch_images(
    images: Iterable[ImageSource], channel_order: ChannelOrder | None
) -> Iterator[Image.Image]:
    """Decode one image ahead. `images` advances after each decode: it may reuse a buffer."""
    with ThreadPoolExecutor(1) as decoder:
        pil_image = None
        for image in images:
            future = decoder.submit(open_image, image, channel_order)
            if pil_image is not None:
                yield pil_image
            pil_image = future.result()
        if pil_image is not None:
            yield pil_image
