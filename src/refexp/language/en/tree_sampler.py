"""Random parse trees, whose nouns mostly suit their relations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random

from refexp.language.en.dictionary import load_open_classes
from refexp.language.en.inflection import is_plural_only, pluralize
from refexp.language.en.lexicon import is_in_section, sample_entry
from refexp.language.en.links import OUTWARD_SELECTORS
from refexp.language.en.modifier_sampler import (
    sample_color,
    sample_function,
    sample_modifier,
    sample_weighted,
)
from refexp.language.en.operator_sampler import (
    add_grid_position,
    add_selection,
    add_zone,
    sample_number,
)
from refexp.language.en.selectors import SIZES
from refexp.language.en.tree_weights import (
    LANDMARK_KINDS,
    LINKS_BY_KIND,
    OBJECT_KINDS,
    OBJECT_LINKS,
    PHRASE_STYLES,
    QUERY_PREPOSITIONS,
    SPATIAL_PREPOSITIONS,
    TARGET_KINDS,
)
from refexp.structures.parse_tree import (
    ALL,
    COMPARATORS,
    Comparison,
    Conjunction,
    Entity,
    GridLines,
    Modifier,
    Preposition,
    Relation,
    Selector,
)

_ANTONYMS: dict[Selector | None, Selector] = {
    "left": "right", "right": "left", "top": "bottom", "largest": "smallest",
    "smallest": "largest", "top_left": "bottom_right",
}  # fmt: skip
_MAX_ENTITIES = 5


class TreeSampler:
    """Samples trees over the grammar's nouns and `nouns`, which are lower case and singular."""

    def __init__(self, nouns: Sequence[str], rng: Random) -> None:
        self.nouns, self.rng = nouns, rng
        self._remaining_entities, self._target = 0, ("", "")

    def sample_tree(self, noun: str | None = None) -> Entity:
        """Sample a tree, with `noun` as its target if that is given."""
        style = self._sample_weighted(PHRASE_STYLES) if noun is None else "description"
        if style == "function":
            return Entity("", (sample_function(self.rng),))
        kind = self._sample_weighted(TARGET_KINDS) if noun is None else "object"
        if style != "description" and (kind == "region" or self._sample_bernoulli(0.6)):
            kind = "object"
        noun = self._sample_noun(kind) if noun is None else noun
        self._remaining_entities, self._target = _MAX_ENTITIES - 1, (kind, noun)
        match style:
            case "description":
                return self._sample_entity(kind, noun, depth=0)
            case "list":
                return self._sample_list()
            case "conjunction":
                return self._sample_conjunction(kind, noun or self._sample_noun("thing"))
        self._remaining_entities = 2
        return self._sample_query(style, kind, noun)

    def _sample_weighted[T](self, weights: Mapping[T, float]) -> T:
        return sample_weighted(weights, self.rng)

    def _sample_bernoulli(self, probability: float) -> bool:
        return self.rng.random() < probability

    def _sample_word(self, *sections: str) -> str:
        return sample_entry(self.rng.choice(sections), self.rng)

    def _sample_noun(self, kind: str) -> str:
        match kind:
            case "":
                return ""
            case "object":
                return self._sample_noun(self._sample_weighted(OBJECT_KINDS))
            case "dictionary":
                name = self.rng.choice(("noun", "noun", "verb"))
                return self.rng.choice(load_open_classes()[name])
            case "given":
                return self.rng.choice(self.nouns) if self.nouns else self._sample_word("thing")
            case "person" | "clothing" | "animal" if self._sample_bernoulli(0.05):  # "store clerk"
                return f"{self._sample_word('scene', 'vehicle', 'stuff')} {self._sample_word(kind)}"
            case "person":
                return self._sample_word("common person", "common person", "person")
            case "measured":
                content = (
                    self._sample_word("stuff")
                    if self._sample_bernoulli(0.6)
                    else pluralize(self._sample_noun(self.rng.choice(("thing", "given"))))
                )
                category = (
                    self._sample_word("basic colour", "adjective") + " "
                    if self._sample_bernoulli(0.15)
                    else ""
                )
                return f"{self._sample_word('measure')} of {category}{content}"
            case "joined":
                first = self._sample_noun(
                    self.rng.choice(
                        (
                            "thing",
                            "given",
                            "dictionary",
                            "scene",
                            "stuff",
                            "vehicle",
                            "support",
                            "animal",
                        )
                    )
                )
                first = (
                    self._sample_word("stuff")
                    if first == "orange" or first.endswith("s")
                    else first
                )
                last = self._sample_word("part", "part", "container", "thing", "support", "measure")
                return f"{first} {last}"
            case "branded":
                product = self._sample_word("container", "vehicle", "thing", "clothing", "part")
                return f"{self._sample_word('brand')} {product}"
        return self._sample_word(kind)

    def _sample_entity(
        self, kind: str, noun: str, depth: int, *, is_possession: bool = False
    ) -> Entity:
        """Sample an entity. A possession is worn or held, so it rarely has a position."""
        rng, sample_bernoulli = self.rng, self._sample_bernoulli
        is_same = depth > 0 and (kind, noun) == self._target
        entity = Entity(noun)
        if is_possession:
            if sample_bernoulli(0.04):
                entity = replace(entity, selector=rng.choice(("largest", "smallest")))
        else:
            if sample_bernoulli(0.02):
                entity = add_grid_position(entity, rng)
            if sample_bernoulli(0.5 if is_same else 0.2 if depth else 0.38):
                entity = add_selection(entity, rng, complex_prob=0.25)
                entity = add_zone(entity, rng) if sample_bernoulli(0.07) else entity
                entity = replace(entity, selector_negated=not depth and sample_bernoulli(0.05))
        is_countable = not is_in_section(noun, "stuff") and not is_plural_only(noun)
        if is_countable and not entity.selector and sample_bernoulli(0.17):
            counts = (ALL,) * (20 if is_possession else 8) + (2, 2, 2, sample_number(rng))
            entity = replace(entity, count=rng.choice(counts))
        if noun and not entity.selector and sample_bernoulli(0.3 if is_same else 0.012):
            entity = replace(entity, is_other=True)
        is_described = is_possession or (is_same and not (entity.selector or entity.is_other))
        modifier_count = self._sample_weighted(
            {0: 35, 1: 55, 2: 9, 3: 1} if is_described else {0: 54, 1: 35, 2: 9, 3: 2}
        )
        entity = self._add_modifiers(entity, kind, depth, modifier_count)
        relations = self._sample_relations(kind, depth, is_possession=is_possession)
        entity = self._rank_by_relation(replace(entity, relations=relations), 0.12)
        if depth and noun and not is_possession and sample_bernoulli(0.02):
            alternative = Entity(self._sample_noun(kind))
            entity = Entity(noun, conjuncts=(alternative,), conjunction="or")
        if not (noun or depth or entity.modifiers or relations or entity.selector):
            return add_selection(entity, rng, complex_prob=0.2)
        return entity

    def _add_modifiers(self, entity: Entity, kind: str, depth: int, count: int) -> Entity:
        # A size is a modifier only if the entity has another selector.
        allow_size = entity.selector not in (None, "medium", *SIZES)
        noun_kind = kind if kind in ("person", "animal") else "object"
        modifiers = [
            sample_modifier(
                kind,
                self.rng,
                lambda: self._sample_noun(noun_kind),
                is_target=not depth,
                allow_size=allow_size,
            )
            for _ in range(count)
        ]
        if count == 1 and modifiers[0].negated and self._sample_bernoulli(0.2):
            text = self._sample_word("basic colour", "basic colour", "adjective")
            modifiers.append(Modifier(text, negated=True))
        return replace(entity, modifiers=tuple(dict.fromkeys(modifiers)))

    def _rank_by_relation(self, entity: Entity, probability: float) -> Entity:
        """With `probability`, count from a landmark: "the second closest cup to the plate"."""
        if entity.selector or entity.is_other or entity.count != 1 or not entity.relations:
            return entity
        relation = entity.relations[0]
        if relation.negated or not self._sample_bernoulli(probability):
            return entity
        if relation.preposition in ("nearest", "farthest"):
            if self._sample_bernoulli(0.4):
                return replace(entity, count=sample_number(self.rng))
            return replace(entity, rank=sample_number(self.rng))
        if selector := OUTWARD_SELECTORS.get(relation.preposition):
            return replace(entity, selector=selector, rank=self.rng.choice((1, 2, 2, 2, 3, 3, 4)))
        return entity

    def _sample_simple_entity(self, kind: str, noun: str, *, is_restricted: bool) -> Entity:
        """Sample a short entity. With `is_restricted`, it has more than its noun."""
        weights = {"selector": 50, "color": 25, "modifier": 7, "grid": 12, "relation": 6}
        entity = Entity(noun)
        match self._sample_weighted(weights | {"": 0 if is_restricted else 200}):
            case "selector":
                return add_selection(entity, self.rng, complex_prob=0.4)
            case "color":
                entity = replace(entity, modifiers=(Modifier(sample_color(self.rng)),))
            case "modifier":
                entity = self._add_modifiers(entity, kind, 1, 1)
            case "grid":
                entity = add_grid_position(entity, self.rng)
                return replace(entity, count=1 if entity.row and entity.column else ALL)
            case "relation":
                entity = replace(entity, relations=(self._sample_spatial_relation(),))
        is_plural = self._sample_bernoulli(0.25) and not is_plural_only(noun)
        return replace(entity, count=ALL) if is_plural else entity

    def _sample_simple_landmark(self) -> Entity:
        kind, noun = self._target
        if noun and self._sample_bernoulli(0.4):
            return self._sample_simple_entity(kind, noun, is_restricted=True)
        noun = self._sample_noun("object")
        return self._sample_simple_entity("object", noun, is_restricted=False)

    def _sample_spatial_relation(self) -> Relation:
        preposition = self._sample_weighted(QUERY_PREPOSITIONS)
        count = 2 if preposition == "between" else 1
        landmarks = tuple(self._sample_simple_landmark() for _ in range(count))
        return Relation(preposition, landmarks, self._sample_bernoulli(0.08))

    def _sample_query(self, style: str, kind: str, noun: str) -> Entity:
        """Sample a short phrase that is about an operator and not about appearance."""
        rng, sample_bernoulli = self.rng, self._sample_bernoulli
        if style in ("grid", "exclusion") and sample_bernoulli(0.13):
            self._target = kind, noun = "", ""
        entity = Entity(noun)
        if style == "grid" and sample_bernoulli(0.04):  # "the middle left cup"
            return Entity(noun, selector=rng.choice(("left", "right")), row=GridLines("middle"))
        if style == "grid" or sample_bernoulli(0.06):
            entity = add_grid_position(entity, rng)
        is_cell = entity.row and entity.column
        selection_prob = {"order": 1, "grid": 0.5, "count": 0}.get(style, 0.15)
        if not is_cell and sample_bernoulli(selection_prob):
            entity = add_selection(entity, rng, complex_prob=0.6)
            if entity.count == 1 and entity.noun and sample_bernoulli(0.09):
                entity = replace(entity, set_size=sample_number(rng))
            entity = replace(entity, selector_negated=sample_bernoulli(0.04))
        elif style == "count":
            entity = replace(entity, count=ALL if sample_bernoulli(0.2) else sample_number(rng))
        elif sample_bernoulli(0.1 if is_cell else {"exclusion": 0.8, "grid": 0.7}.get(style, 0.3)):
            entity = replace(entity, count=ALL)
        if sample_bernoulli(0.12):
            entity = replace(
                entity, modifiers=(Modifier(sample_color(rng), sample_bernoulli(0.2)),)
            )
        elif sample_bernoulli(0.06):
            entity = self._add_modifiers(entity, kind, 0, 1)
        if style == "relation" or sample_bernoulli(0.06):
            entity = replace(entity, relations=(self._sample_spatial_relation(),))
            entity = self._rank_by_relation(entity, 0.35)
        if style == "comparison":
            comparator = rng.choice((*COMPARATORS, "larger", "smaller"))
            count = 2 if comparator in ("nearer", "farther") else 1
            landmarks = tuple(self._sample_simple_landmark() for _ in range(count))
            comparison = Comparison(comparator, landmarks, sample_bernoulli(0.08))
            return replace(entity, comparisons=(comparison,))
        if style == "exclusion":
            is_same = bool(noun) and sample_bernoulli(0.85)
            exclusions = tuple(
                self._sample_simple_entity(
                    kind, noun if is_same else self._sample_noun("object"), is_restricted=is_same
                )
                for _ in range(self._sample_weighted({1: 78, 2: 19, 3: 3}))
            )
            return replace(entity, exclusions=exclusions)
        return entity

    def _sample_list(self) -> Entity:
        length = self._sample_weighted({2: 40, 3: 30, 4: 12, 6: 10, 10: 6, 20: 2})
        first, *rest = (
            Entity(
                self._sample_noun(self._sample_weighted({"object": 8, "animal": 1, "person": 1})),
                (Modifier(sample_color(self.rng)),) * self._sample_bernoulli(0.1),
                count=ALL,
            )
            for _ in range(length)
        )
        return replace(first, conjuncts=tuple(rest), conjunction="list")

    def _sample_conjunction(self, kind: str, noun: str) -> Entity:
        rng, length = self.rng, self._sample_weighted({2: 80, 3: 16, 4: 4})
        conjunction: Conjunction = "and" if rng.random() < 0.6 else "or"
        variation = self._sample_weighted({"noun": 48, "color": 14, "selector": 24, "any": 14})
        shared = Entity(noun, count=ALL if variation == "color" and rng.random() < 0.4 else 1)
        if self._sample_bernoulli(0.15):
            shared = replace(add_grid_position(shared, rng), column=None)
        direction = add_selection(shared, rng, complex_prob=0).selector
        is_ranked = conjunction == "or" and direction in ("left", "right") and rng.random() < 0.6
        operands: list[Entity] = []
        for index in range(length):
            if variation == "noun":
                noun = self._sample_noun(kind or "object") if index else noun
                operand = self._sample_simple_entity(kind, noun, is_restricted=False)
            elif variation == "color":
                operand = replace(shared, modifiers=(Modifier(self._sample_word("basic colour")),))
            elif variation == "any":
                operand = self._sample_simple_entity(kind, noun, is_restricted=True)
            elif is_ranked:
                rank = operands[-1].rank + rng.randint(1, 3) if index else rng.randint(1, 3)
                operand = replace(shared, selector=direction, rank=rank)
            elif index and operands[-1].selector in _ANTONYMS and rng.random() < 0.6:
                operand = replace(shared, selector=_ANTONYMS[operands[-1].selector])
            else:
                operand = add_selection(shared, rng, complex_prob=0.15)
            operands.append(operand)
        return replace(operands[0], conjuncts=tuple(operands[1:]), conjunction=conjunction)

    def _sample_relations(
        self, kind: str, depth: int, *, is_possession: bool
    ) -> tuple[Relation, ...]:
        if kind == "region":
            self._remaining_entities -= 1
            return (
                Relation(
                    "of", (self._sample_entity("object", self._sample_noun("object"), depth + 1),)
                ),
            )
        if depth:
            relation_probs = {"person": 0.5, "grip": 0.6, "body part": 0.85, "part": 0.7}
            relation_count = int(
                self._sample_bernoulli(0.05 if is_possession else relation_probs.get(kind, 0.17))
            )
        else:
            relation_count = self._sample_weighted(
                {0: 30, 1: 46, 2: 19, 3: 5}
                if kind == "person"
                else {0: 44, 1: 44, 2: 10, 3: 1.5, 4: 0.5}
            )
        links = {
            p: (weight, LANDMARK_KINDS) for p, weight in SPATIAL_PREPOSITIONS.items()
        } | LINKS_BY_KIND.get(kind, OBJECT_LINKS)
        if is_possession:
            links = {"with": (1, {"part": 1})}
        relations: list[Relation] = []
        while len(relations) < relation_count and self._remaining_entities > 0:
            preposition = self._sample_weighted({p: weight for p, (weight, _) in links.items()})
            if relations and relations[-1].preposition == "with" and self._sample_bernoulli(0.35):
                last = relations[-1]  # a list, all of it affirmed or all denied
                listed = self._sample_relation("with", links["with"][1], depth + 1)
                relations.append(Relation("with", listed.landmarks, last.negated))
                continue
            relations.append(self._sample_relation(preposition, links[preposition][1], depth + 1))
            if preposition != "with" and len(links) > 1:
                del links[preposition]
        return tuple(sorted(relations, key=lambda relation: relation.preposition != "of"))

    def _sample_relation(
        self, preposition: Preposition, kinds: dict[str, float], depth: int
    ) -> Relation:
        def sample_landmark() -> Entity:
            self._remaining_entities -= 1
            kind = self._sample_weighted(kinds)
            kind, noun = self._target if kind == "same" else (kind, self._sample_noun(kind))
            kind = "object" if kind == "region" else kind
            return self._sample_entity(
                kind, noun, depth, is_possession=preposition == "with" and kind != "person"
            )

        landmarks: tuple[Entity, ...] = (sample_landmark(),)
        if preposition == "between":
            first = landmarks[0]
            if self._sample_bernoulli(0.3) and not is_plural_only(first.noun):
                landmarks = (
                    Entity(first.noun, first.modifiers, count=self.rng.choice((2, 2, ALL))),
                )
            else:
                landmarks += (sample_landmark(),)
        is_rarely_negated = preposition in ("of", "nearest", "farthest")
        return Relation(
            preposition,
            landmarks,
            self._sample_bernoulli(
                0.015 if is_rarely_negated else 0.14 if preposition == "with" else 0.07
            ),
        )
