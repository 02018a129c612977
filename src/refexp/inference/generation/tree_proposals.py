"""Proposes parse trees that may identify a box: a noun with a color, selector or landmark."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import torch

from refexp.inference.context import SceneContext
from refexp.inference.generation.naming import BoxName
from refexp.language.en.rendering import is_person
from refexp.modeling.composer.evidence import compute_color_log_probs
from refexp.modeling.features.colors import COLORS
from refexp.results import Style
from refexp.structures import spatial_predicates as oracle
from refexp.structures.parse_tree import (
    MAX_RANK,
    Entity,
    Modifier,
    Preposition,
    Relation,
    Selector,
)
from refexp.structures.spatial_predicates import SceneObject

_SIDES: tuple[Selector, ...] = ("left", "right", "middle", "top", "bottom")
_CORNERS: tuple[Selector, ...] = ("top_left", "top_right", "bottom_left", "bottom_right")
_SIZES: tuple[Selector, ...] = ("largest", "smallest")
_NEARBY: tuple[Preposition, ...] = ("next_to",)
_DIRECTIONAL: tuple[Preposition, ...] = ("left_of", "right_of", "above", "below")
# Rows of `compute_color_log_probs` that vote on a box's color: the detector, the object and
# attention views, and twice the pixels of the box's core.
_COLOR_SOURCES = [0, 1, -4, -3, -3]


class TreeProposer:
    def __init__(self, context: SceneContext, names: Mapping[int, BoxName]) -> None:
        self.context, self.names, self.indexes = context, names, list(names)
        self.config = context.networks.generation
        rows = context.candidate_features.scores.new_tensor(self.indexes, dtype=torch.long)
        color_log_probs = compute_color_log_probs(
            context.networks.text_embedder,
            context.candidate_features.select(rows),
            context.networks.composer.config.features,
        )
        color_indexes = color_log_probs[:, _COLOR_SOURCES].mean(1).argmax(1).tolist()
        self.objects = [
            SceneObject(
                context.ensemble.boxes[index],
                frozenset(n for n, p in name.nouns.items() if p >= self.config.distractor_from)
                | {name.noun},
                color=COLORS[color_index],
                possible_colors=frozenset([COLORS[color_index]]),
            )
            for (index, name), color_index in zip(names.items(), color_indexes, strict=True)
        ]
        self.resolve = cache(self._resolve)

    def propose_trees(self, index: int, style: Style) -> list[Entity]:
        """Return candidate trees for box `index`, simplest first."""
        subject, noun = self.objects[self.indexes.index(index)], self.names[index].noun
        bare = Entity(noun)
        colored = replace(bare, modifiers=(Modifier(str(subject.color)),))
        if self.resolve(bare) == [index]:
            related = (
                [] if style == "short" else list(self._propose_relations(index, colored, style))
            )
            return [bare, colored, *related[:1], *(replace(p, modifiers=()) for p in related[:1])]
        trees = [bare, colored, *list(self._propose_selectors(index, bare, style))[:2]]
        trees += list(self._propose_selectors(index, colored, style))[:1]
        return trees + list(self._propose_relations(index, bare, style))[:2]

    def is_selector_true(self, tree: Entity, index: int) -> bool:
        """Return whether the selector holds for box `index`, among distractors or in the image."""
        if not (tree.selector or tree.zone):
            return True
        colors = tuple(m for m in tree.modifiers if m.text in COLORS)
        unmodified = replace(tree, noun=self.names[index].noun, modifiers=(), relations=())
        for entity in (unmodified, replace(unmodified, modifiers=colors)):
            distractors = self.resolve(replace(entity, selector=None, zone=None)) or ()
            if len(distractors) > 1 and self.resolve(entity) == [index]:
                return True
        x, y = (self.context.candidate_features.boxes[index].view(2, 2).mean(0) - 0.5).tolist()
        sides = {"left": -x, "right": x, "top": -y, "bottom": y}
        is_at = {side: offset > self.config.side_offset for side, offset in sides.items()}
        is_at["middle"] = abs(x) < self.config.middle_offset
        words = (tree.selector or "").split("_")
        return tree.rank == 1 and all(is_at.get(word, False) for word in words)

    def _resolve(self, entity: Entity) -> list[int] | None:
        rows = oracle.resolve_entity(entity, self.objects, include_tiny=True)
        return rows and [self.indexes[row] for row in rows]

    def _propose_selectors(self, index: int, entity: Entity, style: Style) -> Iterator[Entity]:
        distractors = len(self.resolve(entity) or ())
        options = [(selector, 1) for selector in _SIZES]
        if style != "appearance":
            options = [*((s, 1) for s in _SIDES), *options, *((s, 1) for s in _CORNERS)]
            ranks = range(
                2,
                min(distractors, MAX_RANK + 1)
                if distractors < self.config.max_ordinal_distractors
                else 2,
            )
            options += [(s, rank) for rank in ranks for s in ("left", "right", "top", "bottom")]
        for selector, rank in options if distractors > 1 else ():
            if self.resolve(tree := replace(entity, selector=selector, rank=rank)) == [index]:
                yield tree

    def _propose_relations(self, index: int, entity: Entity, style: Style) -> Iterator[Entity]:
        subject, min_probability = (
            self.objects[self.indexes.index(index)],
            self.context.decoding.true_name_from,
        )
        landmarks = [
            (oracle.compute_distance(subject, other), other, Entity(name.noun))
            for other, (other_index, name) in zip(self.objects, self.names.items(), strict=True)
            if other_index != index
            and name.probability >= min_probability
            and self.resolve(Entity(name.noun)) == [other_index]
        ]
        prepositions: Sequence[Preposition] = (
            _NEARBY if style == "appearance" else _NEARBY + _DIRECTIONAL
        )
        for _, other, landmark in sorted(landmarks, key=lambda row: row[0])[
            : self.config.max_landmarks
        ]:
            true_prepositions = [
                p for p in prepositions if oracle.evaluate_relation(p, subject, other)
            ]
            if is_person(entity.noun) and oracle.evaluate_relation("with", subject, other):
                true_prepositions.insert(0, "with")
            trees = [
                replace(entity, relations=(Relation(p, (landmark,)),)) for p in true_prepositions
            ]
            if self.resolve(entity) != [index]:
                trees.append(replace(entity, relations=(Relation("nearest", (landmark,)),)))
            yield from (tree for tree in trees if self.resolve(tree) == [index])
