"""Training speaker and listener together, under the frozen reward model."""

from dataclasses import replace
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from refexp.config.training import JointConfig
from refexp.data.synthetic.category_phrases import group_by_category
from refexp.modeling.speaker_listener import losses
from refexp.modeling.speaker_listener.listener import COSINE_SCALE, EncodedRegions
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.modeling.text.decoder import Condition, compute_mean_log_prob
from refexp.records import Record
from refexp.structures.candidates import GIVEN
from refexp.structures.regions import Regions
from refexp.training.annotations import Annotations
from refexp.training.examples import Example, Examples
from refexp.training.joint_validation import validate_joint
from refexp.training.loop import Objective
from refexp.training.negatives import Triplets, sample_triplets
from refexp.training.queries import Batch, SyntheticQueries, build_human_queries, collate

_MAX_SAMPLED_WORDS = 8  # the longest phrase that REINFORCE samples
_UNLABELED_BOXES_FRACTION = 0.25  # of images that get unlabeled boxes, as users' inputs have
_CATEGORY_REMOVED_FRACTION = 0.08
_ANNOTATION_SPEAKER_PHRASES = 4  # phrases of each image without a photograph that the speaker reads


class SubBatch(NamedTuple):
    batch: Batch
    triplets: Triplets | None


class JointBatch(NamedTuple):
    photographs: SubBatch
    sampled: Tensor  # (S,) the triplets whose targets REINFORCE describes
    annotations: SubBatch | None


class JointObjective(Objective[JointBatch]):
    name = "joint"
    network: SpeakerListener
    mixed_on_cpu = False  # bfloat16 compiles a kernel a shape, and each step has many new shapes

    def __init__(
        self, network: SpeakerListener, reward: RewardModel, examples: Examples, config: JointConfig
    ) -> None:
        self.network, self.examples, self.config = network, examples, config
        self.reward = reward.eval().requires_grad_(False)
        self.sizes = [len(record.regions) for record in examples.train]
        self.synthetic_queries = SyntheticQueries(examples) if config.made_phrases else None
        self.annotations = Annotations(examples)

    def build_batch(self, images: list[int], rng: Random) -> JointBatch:
        # One source a batch, since proposed boxes outnumber given ones and would pad them.
        source = rng.choice(self.examples.proposed or [GIVEN])
        propose = rng.random() < self.config.proposed_share
        examples = [
            self._augment_example(self.examples.train[image], source, propose, rng)
            for image in images
        ]
        queries = [build_human_queries(example) for example in examples]
        if self.synthetic_queries:
            queries = [
                image_queries + self.synthetic_queries(e, rng)
                for e, image_queries in zip(examples, queries, strict=True)
            ]
        vocabulary, annotations = self.examples.vocabulary, None
        triplets = sample_triplets(queries, vocabulary, rng)
        photographs = SubBatch(collate(examples, queries, vocabulary), triplets)
        count = len(triplets.regions) if triplets else 0
        sampled = torch.tensor(rng.sample(range(count), min(self.config.samples, count)))
        if self.annotations.records and self.config.annotation_images:
            examples, queries = self.annotations.sample(self.config.annotation_images, rng)
            annotation_triplets = sample_triplets(
                [image_queries[:_ANNOTATION_SPEAKER_PHRASES] for image_queries in queries],
                vocabulary,
                rng,
            )
            annotations = SubBatch(collate(examples, queries, vocabulary), annotation_triplets)
        return JointBatch(photographs, sampled, annotations)

    def compute_losses(self, batch: JointBatch) -> dict[str, Tensor]:
        weights, (listener_batch, triplets) = self.config.weights.model_dump(), batch.photographs
        regions = listener_batch.regions.to_compute_dtype()
        encoded = self.network.encode_regions(regions)
        uses_hinge = triplets and self.config.listener_loss == "hinge"
        terms = (
            {}
            if uses_hinge and not weights["presence"]
            else self._compute_listener_terms(encoded, listener_batch)
        )
        if triplets:
            terms |= self._compute_speaker_terms(encoded, regions, triplets, batch.sampled)
            if uses_hinge and weights["listener"]:
                terms["listener"] = self._compute_listener_hinges(encoded, triplets)
        weighted = {name: weights[name] * term for name, term in terms.items() if weights[name]}
        if batch.annotations:
            terms = self._compute_annotation_terms(*batch.annotations)
            weighted |= {f"annotation_{n}": weights[n] * t for n, t in terms.items() if weights[n]}
        return weighted

    def validate(self) -> dict[str, float]:
        return validate_joint(self.network, self.examples, self.config)

    def _augment_example(self, record: Record, source: str, propose: bool, rng: Random) -> Example:
        """Return the example with a randomly chosen variant of its candidates."""
        given = example = self.examples.get(record)
        if propose:
            example = self.examples.get(record, source)
        elif self.synthetic_queries and rng.random() < _UNLABELED_BOXES_FRACTION:
            proposed = self.examples.get(record, source)
            unlabeled = proposed.select((proposed.overlap.amax(1) < 0.1).nonzero()[:3, 0])
            as_given = replace(
                unlabeled.regions, objectness=torch.ones_like(unlabeled.regions.objectness)
            )
            example = given.join(replace(unlabeled, regions=as_given))
        categories = list(group_by_category(record).values())
        if self.synthetic_queries and categories and rng.random() < _CATEGORY_REMOVED_FRACTION:
            example = example.select(
                (example.overlap[:, rng.choice(categories)].amax(1) < 0.25).nonzero()[:, 0]
            )
        return (example if example.regions.count else given).subsample(rng)

    def _compute_annotation_terms(
        self, listener_batch: Batch, triplets: Triplets | None
    ) -> dict[str, Tensor]:
        encoded = self.network.encode_regions(listener_batch.regions.to_compute_dtype())
        terms = self._compute_listener_terms(encoded, listener_batch)
        if self.config.weights.likelihood and triplets:
            log_probs = self.network.run_speaker(
                self.network.build_condition(encoded), triplets.phrases, triplets.regions[:, :1]
            )
            terms["likelihood"] = losses.likelihood_loss(
                log_probs[..., 0], triplets.phrases.lengths
            )
        return terms

    def _compute_listener_terms(self, encoded: EncodedRegions, batch: Batch) -> dict[str, Tensor]:
        if not (self.config.weights.listener or self.config.weights.presence):
            return {}
        output = self.network.run_listener(encoded, batch.phrases)
        return {
            "listener": losses.region_cross_entropy(output.score, batch.target_probs),
            "presence": losses.presence_loss(output.presence, batch.category),
        }

    def _compute_listener_hinges(self, encoded: EncodedRegions, triplets: Triplets) -> Tensor:
        positive_scores = self.network.run_listener(encoded, triplets.phrases).score.gather(
            1, triplets.regions
        )
        negative_scores = self.network.run_listener(encoded, triplets.wrong_phrases).score.gather(
            1, triplets.regions
        )
        positive, *negatives = (
            torch.stack([positive_scores[:, 0], positive_scores[:, 1], negative_scores[:, 0]])
            / COSINE_SCALE
        )
        hinges = [
            losses.hinge_loss(positive, negative, mask, margin=losses.LISTENER_MARGIN)
            for negative, mask in zip(negatives, triplets.mask.T, strict=True)
        ]
        return hinges[0] + hinges[1]

    def _compute_speaker_terms(
        self, encoded: EncodedRegions, regions: Regions, triplets: Triplets, rows: Tensor
    ) -> dict[str, Tensor]:
        weights, phrases, terms = self.config.weights, triplets.phrases, {}
        if not (
            weights.likelihood or weights.mmi_object or weights.mmi_expression or weights.reinforce
        ):
            return {}
        condition, target = self.network.build_condition(encoded), triplets.regions[:, :1]
        log_probs = self.network.run_speaker(
            condition, phrases, triplets.regions if weights.mmi_object else target
        )
        scores = compute_mean_log_prob(log_probs, phrases)
        terms["likelihood"] = losses.likelihood_loss(log_probs[..., 0], phrases.lengths)
        if weights.mmi_object:
            terms["mmi_object"] = losses.hinge_loss(
                scores[:, 0], scores[:, 1], triplets.mask[:, 0], margin=losses.SPEAKER_MARGIN
            )
        if weights.mmi_expression:
            wrong = triplets.wrong_phrases
            wrong_scores = compute_mean_log_prob(
                self.network.run_speaker(condition, wrong, target), wrong
            )
            terms["mmi_expression"] = losses.hinge_loss(
                scores[:, 0], wrong_scores[:, 0], triplets.mask[:, 1], margin=losses.SPEAKER_MARGIN
            )
        if weights.reinforce:
            terms["reinforce"] = self._compute_reinforce_loss(
                regions, condition, phrases.image[rows], target[rows], phrases.style[rows]
            )
        return terms

    def _compute_reinforce_loss(
        self, regions: Regions, condition: Condition, image: Tensor, target: Tensor, style: Tensor
    ) -> Tensor:
        target_condition = Condition(
            condition.gates[image, target[:, 0]],
            tuple(h[image, target[:, 0]] for h in condition.lexical),
        )
        samples, log_probs = self.network.speaker.sample(
            self.network.speaker.apply_style(target_condition, style),
            self.network.embedding,
            image,
            _MAX_SAMPLED_WORDS,
        )
        with torch.no_grad():
            reward = self.reward(regions, (samples, target))[:, 0].sigmoid()
        return losses.reinforce_loss(log_probs, samples.lengths, reward, self.network.baseline)
