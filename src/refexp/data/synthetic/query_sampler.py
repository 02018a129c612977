"""Rejection sampling of parse trees whose targets the spatial oracle can decide."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from random import Random
from typing import Any

from refexp.structures.parse_tree import (
    ALL,
    MAX_RANK,
    SELECTORS,
    ZONES,
    Comparison,
    Entity,
    Modifier,
    Preposition,
    Relation,
)
from refexp.structures.spatial_predicates import (
    SIZE_SELECTOR_BY_COMPARATOR,
    SceneObject,
    compute_distance,
    find_instances,
    resolve_entity,
)

QUERY_KIND_WEIGHTS = {
    "name": 3, "attribute": 3, "position": 3, "ordinal": 2.5, "relation": 6, "part": 2,
    "plural": 2.5, "negation": 2, "absent_kind": 1.6, "absent_attribute": 1, "absent_relation": 1,
    "exclusion": 0.7, "comparison": 0.7,
}  # fmt: skip
"""Sampling weight of each query kind. About a fifth of the queries have no target."""

_MAX_ATTEMPTS = 16
_MIN_RELATIVE_SCALE = 0.025  # minimum target scale, as a fraction of the image's
_PREPOSITIONS = (  # prepositions that rarely hold are oversampled
    *("nearest", "nearest", "farthest"),
    *("next_to", "just_left_of", "just_right_of", "left_of", "right_of") * 3,
    *("above", "below", "behind", "in_front_of", "between", "in", "of") * 5,
    *("on", "with") * 8,
)
_ABSENT_PREPOSITIONS: tuple[Preposition, ...] = (
    "on",
    "on",
    "in",
    "with",
    "above",
    "below",
    "next_to",
    "left_of",
    "right_of",
)
_NEGATED_PREPOSITIONS = (
    "with",
    "with",
    "with",
    "on",
    "in",
    "next_to",
    "left_of",
    "right_of",
    "behind",
)


@dataclass(frozen=True)
class SyntheticQuery:
    entity: Entity
    targets: tuple[int, ...]
    kind: str
    context: int | None = None  # index of the true landmark, used only in evaluation


@dataclass(frozen=True)
class SceneGraph:
    """An image's annotated objects, and the vocabulary for queries about them."""

    objects: Sequence[SceneObject]
    nouns: Sequence[str]  # class name of each object
    image_scale: float  # square root of the image area
    complete: bool  # False if the image may contain unannotated objects
    absent_nouns: Sequence[str] = ()  # nouns that match no object
    colors: Sequence[str] = ()
    synonym_probability: float = 0.35


def sample_queries(
    scene_graph: SceneGraph,
    count: int,
    rng: Random,
    kind_weights: Mapping[str, float] = QUERY_KIND_WEIGHTS,
) -> list[SyntheticQuery]:
    """Sample up to `count` distinct queries, with kinds drawn by `kind_weights`."""
    sampler, queries = _QuerySampler(scene_graph, rng), {}
    for kind in rng.choices(
        list(kind_weights), list(kind_weights.values()), k=2 * count if sampler.whole_objects else 0
    ):
        for _ in range(_MAX_ATTEMPTS):
            if query := sampler.sample_query(kind):
                queries[query.entity] = query
                break
        if len(queries) == count:
            break
    return list(queries.values())


class _QuerySampler:
    def __init__(self, scene_graph: SceneGraph, rng: Random) -> None:
        self.scene_graph, self.objects, self.rng = scene_graph, scene_graph.objects, rng
        self.resolve_cached = cache(lambda entity: resolve_entity(entity, scene_graph.objects))
        usable = [i for i, t in enumerate(self.objects) if scene_graph.nouns[i] and not t.crowd]
        usable = [
            i
            for i in usable
            if self.objects[i].scale > _MIN_RELATIVE_SCALE * scene_graph.image_scale
        ]
        self.parts = [i for i in usable if self.objects[i].parent_index is not None]
        self.whole_objects = [i for i in usable if self.objects[i].parent_index is None]
        self.classes = sorted({scene_graph.nouns[i] for i in self.whole_objects})

    def sample_query(self, kind: str) -> SyntheticQuery | None:
        absent = kind.startswith("absent")
        if not self.scene_graph.complete and kind != "name":
            return None
        build: Callable[[int], Entity | None] = getattr(self, f"_sample_{kind}")
        entity = build(self._sample_object())
        if entity is None or (targets := self.resolve_cached(entity)) is None:
            return None
        if absent:
            return None if targets else SyntheticQuery(entity, (), kind)
        if len(targets) < 2 if entity.count == ALL else len(targets) != entity.count:
            return None
        if any(
            self.objects[i].scale < _MIN_RELATIVE_SCALE * self.scene_graph.image_scale
            for i in targets
        ):
            return None
        # Mostly reject descriptions of objects that the noun alone identifies.
        is_redundant = len(find_instances(entity.noun, self.objects)) == 1
        if is_redundant and kind not in ("name", "part") and self.rng.random() < 0.7:
            return None
        context = None
        for relation in entity.relations[:1] if len(targets) == 1 else ():
            landmarks = resolve_entity(relation.landmarks[0], self.objects) or []
            if len(landmarks) == 1 and not relation.negated and relation.preposition != "between":
                context = landmarks[0]
        return SyntheticQuery(entity, tuple(sorted(targets)), kind, context)

    def _sample_object(self) -> int:
        """Sample an object uniformly by class, so that frequent classes do not dominate."""
        noun = self.rng.choice(self.classes)
        return self.rng.choice([i for i in self.whole_objects if self.scene_graph.nouns[i] == noun])

    def _sample_name(self, index: int) -> Entity:
        if self.rng.random() < self.scene_graph.synonym_probability:
            return Entity(self.rng.choice(sorted(self.objects[index].names)))
        return Entity(self.scene_graph.nouns[index])

    def _sample_attribute(self, index: int) -> Entity | None:
        color = self.objects[index].color
        return replace(self._sample_name(index), modifiers=(Modifier(color),)) if color else None

    def _sample_noun_phrase(self, index: int) -> Entity:
        return (self.rng.random() < 0.25 and self._sample_attribute(index)) or self._sample_name(
            index
        )

    def _sample_position(self, index: int) -> Entity:
        return replace(
            self._sample_noun_phrase(index), selector=self.rng.choice(SELECTORS + SELECTORS[:5] * 2)
        )

    def _sample_ordinal(self, index: int) -> Entity:
        entity = self._sample_noun_phrase(index)
        count = min(len(find_instances(entity.noun, self.objects)), MAX_RANK)
        return replace(
            entity,
            selector=self.rng.choice(("left", "right") * 4 + ("top", "bottom", "largest", "front")),
            rank=self.rng.randint(2, max(2, min(count, self.rng.choice((3, 4, MAX_RANK))))),
            zone=self.rng.choice(ZONES) if count > 3 and self.rng.random() < 0.3 else None,
        )

    def _sample_landmark(self, index: int, definite: bool) -> Entity:
        """Describe object `index`, uniquely if `definite` and a unique description is sampled."""
        for build in (
            self._sample_noun_phrase,
            self._sample_attribute,
            *[self._sample_position] * 4,
        ):
            entity = build(index)
            if entity and (not definite or self.resolve_cached(entity) == [index]):
                return entity
        return self._sample_name(index)

    def _sample_related(
        self, index: int, prepositions: Sequence[Any], negated: bool = False
    ) -> Entity | None:
        if self.parts and self.rng.random() < 0.15:  # "the man without a hat"
            part = self.rng.choice(self.parts)
            relation = Relation("with", (Entity(self.scene_graph.nouns[part]),), negated)
            return replace(
                self._sample_name(self.objects[part].parent_index or 0), relations=(relation,)
            )
        others = [i for i in self.whole_objects if i != index]
        others.sort(
            key=lambda i: (
                compute_distance(self.objects[index], self.objects[i]) * self.rng.uniform(0.3, 1)
            )
        )
        preposition = self.rng.choice(prepositions)
        nearest = others[: 2 if preposition == "between" else 1]
        if not nearest:
            return None
        definite = preposition != "with" or self.rng.random() < 0.3
        relation = Relation(
            preposition, tuple(self._sample_landmark(i, definite) for i in nearest), negated
        )
        return replace(self._sample_noun_phrase(index), relations=(relation,))

    def _sample_relation(self, index: int) -> Entity | None:
        entity = self._sample_related(index, _PREPOSITIONS)
        if entity and self.rng.random() < 0.1:
            return replace(entity, selector=self.rng.choice(SELECTORS[:4]))
        return entity

    def _sample_part(self, _: int) -> Entity | None:
        if not self.parts:
            return None
        part = self.rng.choice(self.parts)
        parent_index = self.objects[part].parent_index
        assert parent_index is not None
        relation = Relation("of", (self._sample_landmark(parent_index, True),))
        return Entity(self.scene_graph.nouns[part], relations=(relation,))

    def _sample_plural(self, index: int) -> Entity | None:
        build = self.rng.choice(
            (self._sample_name,) * 4
            + (self._sample_attribute, self._sample_relation, self._sample_position)
        )
        if (entity := build(index)) is None or entity.selector == "middle":
            return None
        count = 2 if entity.selector else len(resolve_entity(entity, self.objects) or ())
        return replace(entity, count=count if 1 < count < 5 and self.rng.random() < 0.4 else ALL)

    def _sample_negation(self, index: int) -> Entity | None:
        roll, entity = self.rng.random(), self._sample_name(index)
        if roll < 0.45:
            return self._sample_related(index, _NEGATED_PREPOSITIONS, negated=True)
        if roll < 0.55:
            return replace(entity, selector=self.rng.choice(SELECTORS[:4]), selector_negated=True)
        color = self.objects[self.rng.choice(find_instances(entity.noun, self.objects))].color
        return replace(entity, modifiers=(Modifier(color, negated=True),)) if color else None

    def _sample_exclusion(self, index: int) -> Entity | None:
        excluded = self._sample_landmark(index, definite=True)
        if self.resolve_cached(excluded) != [index]:
            return None
        return Entity(excluded.noun, count=ALL, exclusions=(excluded,))

    def _sample_comparison(self, index: int) -> Entity:
        comparator = self.rng.choice(list(SIZE_SELECTOR_BY_COMPARATOR))
        landmark = self._sample_landmark(self._sample_object(), definite=True)
        comparisons = (Comparison(comparator, (landmark,)),)
        return replace(
            self._sample_name(index), count=self.rng.choice((1, ALL)), comparisons=comparisons
        )

    def _sample_absent_kind(self, index: int) -> Entity | None:
        if not self.scene_graph.absent_nouns:
            return None
        build = self.rng.choice(
            (self._sample_name,) * 6
            + (self._sample_noun_phrase, self._sample_position, self._sample_plural)
        )
        entity = build(index)
        return entity and replace(entity, noun=self.rng.choice(self.scene_graph.absent_nouns))

    def _sample_absent_attribute(self, index: int) -> Entity | None:
        if not self.scene_graph.colors:
            return None
        return replace(
            self._sample_name(index),
            modifiers=(Modifier(self.rng.choice(self.scene_graph.colors)),),
        )

    def _sample_absent_relation(self, index: int) -> Entity | None:
        if self.scene_graph.absent_nouns and self.rng.random() < 0.2:
            absent_landmarks = (Entity(self.rng.choice(self.scene_graph.absent_nouns)),)
            relation = Relation(self.rng.choice(("with", "on", "next_to")), absent_landmarks)
            return replace(self._sample_name(index), relations=(relation,))
        if self.rng.random() < 0.1:
            return self._sample_ordinal(index)
        other = self._sample_object()
        relation = Relation(
            self.rng.choice(_ABSENT_PREPOSITIONS), (self._sample_landmark(other, True),)
        )
        return replace(self._sample_name(index), relations=(relation,)) if other != index else None
