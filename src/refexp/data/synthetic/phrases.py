"""Generates phrases for a dataset that has only boxes and class names."""

from dataclasses import replace
from random import Random

from refexp.data.dataset import Dataset
from refexp.data.synthetic.category_phrases import normalize_category
from refexp.data.synthetic.query_sampler import QUERY_KIND_WEIGHTS, SceneGraph, sample_queries
from refexp.language.en.rendering import render_phrase
from refexp.records import Phrase, Record
from refexp.structures.spatial_predicates import SceneObject

SOURCE = "generated"
_PHRASES_PER_IMAGE = 10  # maximum
_KIND_WEIGHTS = {
    kind: QUERY_KIND_WEIGHTS[kind] for kind in ("name", "position", "ordinal", "relation", "plural")
}
_KIND_WEIGHTS["absent_kind"] = 0.5  # lower, since sampling this kind rarely fails


def has_phrases(data: Dataset) -> bool:
    return any(record.phrases for record in data.records)


def add_generated_phrases(data: Dataset) -> Dataset:
    """Return `data` with deterministic generated phrases, or unchanged if it has any phrase."""
    if has_phrases(data):
        return data
    classes = {
        normalize_category(region.category) for r in data.records for region in r.regions
    } - {""}
    return replace(
        data, records=[_generate_record_phrases(record, classes) for record in data.records]
    )


def _generate_record_phrases(record: Record, classes: set[str]) -> Record:
    nouns, rng = (
        [normalize_category(region.category) for region in record.regions],
        Random(record.id),
    )
    objects = [
        SceneObject(region.box, frozenset([noun]), crowd=region.crowd)
        for region, noun in zip(record.regions, nouns, strict=True)
    ]
    image_scale, complete = (record.width * record.height) ** 0.5, record.complete and all(nouns)
    scene_graph = SceneGraph(
        objects, nouns, image_scale, complete, sorted(classes.difference(nouns))
    )
    phrases = (
        Phrase(
            render_phrase(query.entity),
            query.targets,
            SOURCE,
            query.context,
            kind=query.kind,
            model_labelled=True,
        )
        for query in sample_queries(scene_graph, _PHRASES_PER_IMAGE, rng, _KIND_WEIGHTS)
    )
    return replace(record, phrases=tuple(phrases))
