"""Generates descriptions of boxes, and verifies each by grounding it as `find` does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from refexp.boxes import HIT_IOU
from refexp.inference.composer_grounder import ComposerGrounder
from refexp.inference.ensemble_grounder import EnsembleGrounder
from refexp.inference.generation.speaker_decoding import generate_sentences
from refexp.inference.generation.verification import VerifiedPhrase, generate_verified_phrases
from refexp.inference.grounder import Grounder
from refexp.inference.postprocessor import Prediction
from refexp.modeling.extraction.extractor import to_box_tensor
from refexp.results import Description, Style
from refexp.structures.box_ops import box_iou


def describe_boxes(
    grounder: Grounder,
    targets: Sequence[int],
    objects: Sequence[int],
    style: Style,
    reranked: bool,
    among: Sequence[int] | None = None,
) -> dict[int, Description]:
    ensemble = grounder.ensemble_grounder
    targets = sorted(set(targets), key=ensemble.boxes.__getitem__)
    if isinstance(grounder, ComposerGrounder):
        descriptions = _describe_with_composer(grounder, targets, objects, style, reranked, among)
    else:
        descriptions = _describe_with_speaker(ensemble, targets, style, reranked, among)
    return {description.index: description for description in descriptions}


def describe_alternatives(
    grounder: Grounder, phrase: str, alternatives: Sequence[int], objects: Sequence[int]
) -> list[Description]:
    """Describe each of `alternatives` against the others, using the noun of `phrase`."""
    if isinstance(grounder, ComposerGrounder) and (
        noun := grounder.parse_phrase(phrase).target.noun
    ):
        context = grounder.context
        labels = [*context.labels, *[""] * (context.box_count - len(context.labels))]
        grounder = grounder.with_labels(
            [label or noun if i in alternatives else label for i, label in enumerate(labels)]
        )
    descriptions = describe_boxes(grounder, alternatives, objects, "full", True, alternatives)
    return [descriptions[index] for index in alternatives]


def _describe_with_composer(
    grounder: ComposerGrounder,
    targets: Sequence[int],
    objects: Sequence[int],
    style: Style,
    reranked: bool,
    among: Sequence[int] | None,
) -> Iterator[Description]:
    context, ensemble = grounder.context, grounder.ensemble_grounder
    # Any label may be used, for its own box or for a landmark.
    context.check_new_words(text for label in context.labels for text in (label, *label.split()))
    distractors = _find_distractors(ensemble, targets, objects)
    phrases = generate_verified_phrases(
        context, targets, distractors, style, reranked=reranked, among=among
    )

    def is_unambiguous(index: int, phrase: VerifiedPhrase, prediction: Prediction) -> bool:
        return (
            phrase.is_true
            and prediction.indexes == [index]
            and prediction.ranking[index] >= context.decoding.picked_from
        )

    texts = [phrase.text for phrase in phrases]
    predictions = replace(grounder, mode="fast").ground_phrases(texts, among)
    for index, phrase, prediction in zip(targets, phrases, predictions, strict=True):
        # Verification is too slow for every phrase, so it only confirms the unambiguous ones.
        if (
            grounder.verifier
            and grounder.mode != "fast"
            and is_unambiguous(index, phrase, prediction)
        ):
            (prediction,) = grounder.ground_phrases([phrase.text], among)
        unambiguous = is_unambiguous(index, phrase, prediction)
        yield _build_description(ensemble, index, phrase.text, prediction, unambiguous)


def _describe_with_speaker(
    ensemble: EnsembleGrounder,
    targets: Sequence[int],
    style: Style,
    reranked: bool,
    among: Sequence[int] | None,
) -> Iterator[Description]:
    """Without a composer, nothing verifies that the speaker's words are true."""
    ensemble = ensemble.include_indexes(targets)
    positions = [ensemble.position[index] for index in targets]
    sentences = generate_sentences(ensemble.ensemble, positions, style, reranked=reranked)
    texts = [" ".join(sentence) for sentence in sentences]
    predictions = ensemble.ground_phrases(texts, among)
    for index, text, prediction in zip(targets, texts, predictions, strict=True):
        unambiguous = (prediction.status, prediction.indexes) == (
            "found",
            [index],
        ) and prediction.confidence >= ensemble.calibration.unambiguous_from
        yield _build_description(ensemble, index, text, prediction, unambiguous)


def _find_distractors(
    grounder: EnsembleGrounder, targets: Sequence[int], objects: Sequence[int]
) -> list[int]:
    """Return `objects` without proposals that duplicate a target."""
    if len(objects) == len(grounder.boxes):
        return list(objects)
    boxes = to_box_tensor(grounder.boxes)
    distinct = (box_iou(boxes[list(objects)], boxes[list(targets)]) < HIT_IOU).all(1).tolist()
    return [index for index, is_distinct in zip(objects, distinct, strict=True) if is_distinct]


def _build_description(
    ensemble: EnsembleGrounder, index: int, text: str, prediction: Prediction, unambiguous: bool
) -> Description:
    confidence = prediction.confidence
    if next(iter(prediction.ranking), None) != index or len(prediction.indexes) > 1:
        confidence = min(prediction.ranking.get(index, 0.0), 1 - confidence)
    return Description(index, list(ensemble.boxes[index]), text, unambiguous, confidence)
