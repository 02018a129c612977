"""The same models and losses computed row by row, as the papers' own code does.

Rows still go through the networks in batches. What is missing is the sharing between them.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from random import Random

import torch
from torch import Tensor

from refexp.config import Config
from refexp.config.training import InferenceConfig
from refexp.inference.ensemble import Ensemble, EnsembleNetworks, Sentence
from refexp.modeling.mil.network import select_contexts
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.modeling.text.decoder import Condition
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.structures import geometry
from refexp.structures.regions import Regions
from refexp.text import tokenize
from refexp.training.examples import Examples
from refexp.training.joint import JointBatch, JointObjective, SubBatch
from refexp.training.loop import take_step
from refexp.training.optimizers import Optimizer
from refexp.training.sampler import iter_batch_indexes


def unshare_batch(batch: JointBatch) -> JointBatch:
    """Each phrase with a copy of its image, whose objects are then encoded for it alone."""
    queries, triplets = batch.photographs
    assert triplets is not None
    image = queries.phrases.image
    regions = Regions(**{name: values[image] for name, values in queries.regions.tensors().items()})

    def unshare_phrases(phrases: PhraseBatch) -> PhraseBatch:
        row = torch.searchsorted(image, phrases.image) + phrases.slot
        return replace(phrases, image=row, slot=0 * row, slots=1)

    positive, negative = unshare_phrases(triplets.phrases), unshare_phrases(triplets.wrong_phrases)
    queries = queries._replace(regions=regions, phrases=unshare_phrases(queries.phrases))
    photographs = SubBatch(queries, triplets._replace(phrases=positive, wrong_phrases=negative))
    return batch._replace(photographs=photographs)


def score_mil_by_rows(modules: EnsembleNetworks, regions: Regions, sentence: Sentence) -> Tensor:
    """(N, C) each pair's mean log-probability, both of its regions being encoded at each word."""
    mil, contexts = modules.mil, select_contexts(regions, InferenceConfig().contexts)[0][0]
    target_indexes = torch.arange(regions.count).repeat_interleave(contexts.shape[1])
    pair = [
        regions.with_whole_image().select(index) for index in (target_indexes, contexts.flatten())
    ]
    phrases = modules.encode([sentence])
    words, state, total = mil.embedding(phrases).roll(1, 0), None, torch.zeros(len(target_indexes))
    for word, following in zip(words, phrases.ids[0], strict=True):
        region, context = map(mil.project, pair)
        gates = region.as_region + context.as_context
        gates = gates + mil.offset_gates(geometry.encode_offsets(region.boxes, context.boxes))
        condition = Condition(gates, (region.lexical, context.lexical))[0][:-1]
        word_gates = mil.decoder.lstm.input_gates(word.expand(len(target_indexes), -1))
        logits, state = mil.decoder.step(word_gates, condition, state)
        total += logits.log_softmax(-1)[:, following]
    return total.view(contexts.shape) / len(words)


class Training:
    """On a run's stored candidates, with its bundle's weights."""

    def __init__(self, run: Path, bundle: Path) -> None:
        self.examples = Examples(run / "dataset", bundle, run / "candidates")
        self.modules, self.config = EnsembleNetworks(bundle, torch.device("cpu")), Config().joint
        joint, reward = (
            cls.open(bundle, self.modules.vocabulary) for cls in (SpeakerListener, RewardModel)
        )
        self.objective = JointObjective(joint, reward, self.examples, self.config)
        self.optimizer = Optimizer(joint, self.config)

    def epoch(self, literal: bool, number: int) -> Callable:
        sizes = self.objective.sizes
        count = len(sizes) // self.config.batch_images
        steps = range(number * count, (number + 1) * count)

        def run_epoch() -> None:
            for step, images in zip(
                steps, iter_batch_indexes(sizes, self.config, steps), strict=True
            ):
                batch = self.objective.build_batch(images, Random(step))
                batch = unshare_batch(batch) if literal else batch
                take_step(self.objective, batch, self.optimizer, done=0.001)

        return run_epoch

    def score_pairs(self, literal: bool, image: int) -> Callable:
        """Every phrase of an image, against every candidate and context."""
        record = self.examples.train[image]
        regions = self.examples.get(record).regions
        sentences = [tokenize(phrase.text) for phrase in record.phrases]
        self.modules.encode(sentences)  # so that neither side pays for a new word
        if literal:
            return lambda: torch.stack(
                [score_mil_by_rows(self.modules, regions, s) for s in sentences]
            )
        ensemble, all_indexes = (
            Ensemble(self.modules, regions, InferenceConfig()),
            torch.arange(regions.count),
        )
        return lambda: (
            ensemble.score_with_mil(sentences, all_indexes.expand(len(sentences), -1)).pairs
        )
