"""Training samples: parse trees with partial supervision."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random

from refexp.data.synthetic.query_sampler import SceneGraph, sample_queries
from refexp.language.en.nouns import PERSON_PARTS_AND_CLOTHING
from refexp.modeling.features.colors import BASIC_COLOR_BY_WORD, COLORS
from refexp.modeling.parser.network import Parser
from refexp.records import Record
from refexp.structures.parse_tree import Entity, Modifier, Parse

_GENERATED_PER_IMAGE, _HUMAN_PER_IMAGE, _CAPTIONS_PER_IMAGE = 14, 12, 3  # maximum
_MIN_PARSE_CERTAINTY = 0.5  # parses below it are skipped
_BORROWED_MATCH_PROB = 0.15  # that another image's description matches by chance


@dataclass(frozen=True)
class TrainingSample:
    entity: Entity
    targets: tuple[int, ...] | None = None  # None if unknown
    present: float | None = None  # probability that a target exists
    anchor: tuple[int, float] | None = None  # object index and its match probability
    nouns_observed: bool = False  # an annotator saw every non-negated noun
    generated: bool = False


class SampleGenerator:
    def __init__(self, parses: Mapping[str, Parse]) -> None:
        self.trees = {
            text: p.target for text, p in parses.items() if p.confidence > _MIN_PARSE_CERTAINTY
        }
        self.trees_by_noun = defaultdict(list)
        for tree in self.trees.values():
            if tree.noun and (tree.modifiers or tree.relations):
                self.trees_by_noun[tree.noun].append(tree)

    def generate_samples(
        self, record: Record, scene_graph: SceneGraph, rng: Random, *, proposed: bool
    ) -> list[TrainingSample]:
        samples = [
            TrainingSample(query.entity, query.targets, bool(query.targets), generated=True)
            for query in sample_queries(scene_graph, _GENERATED_PER_IMAGE, rng)
            if proposed or query.kind != "part"
        ]
        samples += self._sample_phrases(record, scene_graph, rng)
        if proposed:  # captions may mention objects outside the given boxes
            samples += self._sample_captions(record, rng)
        return samples

    def _sample_phrases(
        self, record: Record, scene_graph: SceneGraph, rng: Random
    ) -> Iterator[TrainingSample]:
        for phrase in rng.sample(record.phrases, min(len(record.phrases), _HUMAN_PER_IMAGE)):
            tree, target = self.trees.get(phrase.text), phrase.target
            if tree is None or (tree.count == 1) != (len(phrase.targets) <= 1):
                continue
            if (
                target is not None
                and tree.noun in PERSON_PARTS_AND_CLOTHING
                and scene_graph.nouns[target] == "person"
            ):
                continue
            yield TrainingSample(
                tree, phrase.targets, bool(phrase.targets), nouns_observed=bool(phrase.targets)
            )
            if target is not None and (negative := self._make_negative(tree, rng)):
                is_unique = (
                    scene_graph.complete and scene_graph.nouns.count(scene_graph.nouns[target]) == 1
                )
                yield TrainingSample(
                    negative[0], None, negative[1] if is_unique else None, (target, negative[1])
                )

    def _sample_captions(self, record: Record, rng: Random) -> Iterator[TrainingSample]:
        trees = [self.trees[text] for text in record.captions if text in self.trees]
        for tree in trees:
            # Each noun with its modifiers, or the subject with its first relation.
            parts = [Entity(e.noun, e.modifiers[:1]) for e in tree.walk() if e.noun]
            relations = [r for r in tree.relations[:1] if tree.noun]
            relations = [
                replace(r, landmarks=tuple(Entity(e.noun, e.modifiers) for e in r.landmarks))
                for r in relations
            ]
            parts += [Entity(tree.noun, relations=(relation,)) for relation in relations]
            for part in rng.sample(parts, min(len(parts), 2)):
                yield TrainingSample(part, present=1.0, nouns_observed=True)
                if rng.random() < 0.6 and (negative := self._make_negative(part, rng)):
                    yield TrainingSample(negative[0], present=negative[1])

    def _make_negative(self, tree: Entity, rng: Random) -> tuple[Entity, float] | None:
        """Return `tree` with another color or borrowed details, and its match probability."""
        if recolored := _swap_color(tree, rng):
            return recolored, 0.03
        if not (tree.modifiers or tree.relations) or len(self.trees_by_noun[tree.noun]) < 5:
            return None
        other = rng.choice(self.trees_by_noun[tree.noun])
        borrowed = Entity(tree.noun, other.modifiers, relations=other.relations)
        return None if other == tree else (borrowed, _BORROWED_MATCH_PROB)


def _swap_color(entity: Entity, rng: Random) -> Entity | None:
    mentioned = {
        BASIC_COLOR_BY_WORD.get(word)
        for modifier in entity.modifiers
        for word in modifier.text.split()
    }
    if mentioned - {None} and not any(modifier.negated for modifier in entity.modifiers):
        color = rng.choice([color for color in COLORS if color not in mentioned])
        return replace(entity, modifiers=(Modifier(color),))
    for relation in entity.relations[:1]:
        if not relation.negated and (landmark := _swap_color(relation.landmarks[0], rng)):
            return replace(entity, relations=(replace(relation, landmarks=(landmark,)),))
    return None


def parse_records(records: Sequence[Record], parser: Parser) -> dict[str, Parse]:
    """Parse every phrase, and the first `_CAPTIONS_PER_IMAGE` captions of each record."""
    phrases = {phrase.text for record in records for phrase in record.phrases}
    texts = sorted(phrases.union(*(record.captions[:_CAPTIONS_PER_IMAGE] for record in records)))
    return dict(zip(texts, parser.parse(texts), strict=True))
