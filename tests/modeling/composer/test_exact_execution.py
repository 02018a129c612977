"""Random trees on random labeled layouts, against a brute-force oracle.

The composer is untrained, so any dependence on a learned weight fails these tests.
"""

import math
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from refexp import limits
from refexp.structures.parse_tree import ALL, Comparison, Entity, GridLines, Modifier, Relation
from tests.modeling.composer.scenes import Item, execute_trees

NOUNS, COLORS = ("cup", "cup", "dog", "book"), ("red", "green", "blue")
SIDES = {"left_of": "left", "right_of": "right"}
SIZES = {"larger": "largest", "smaller": "smallest", "taller": "tallest", "narrower": "narrowest"}


class UndecidedError(Exception):
    """The answer depends on a near tie, or on a reference that is not unique."""


def get_center(item):
    return (item.box[0] + item.box[2]) / 2, (item.box[1] + item.box[3]) / 2


def get_key(selector, item):
    """Return a value that `selector` minimizes, in units of a clear difference."""
    x, y = (value / 25 for value in get_center(item))
    width, height = (20 * math.log(item.box[i + 2] - item.box[i]) for i in (0, 1))
    area = (width + height) / 2
    keys = {"left": x, "right": -x, "top": y, "bottom": -y, "largest": -area, "smallest": area}
    return (keys | {"tallest": -height, "narrowest": width})[selector]


def is_before(first, second):
    if 0 < abs(first - second) < 1:
        raise UndecidedError
    return first < second


def select_ranks(keys, entity):
    order = sorted(keys, key=keys.get)
    selected = [index for rank, index in enumerate(order, start=1) if rank in entity.ranks]
    if any(abs(keys[i] - keys[j]) < 1 for i in selected for j in order if j not in selected):
        raise UndecidedError
    return selected


def resolve_landmark(entity, items):
    indexes = resolve_entity(entity, items)
    if len(indexes) > 1:
        raise UndecidedError
    return items[indexes[0]] if indexes else None


def resolve_entity(entity, items, among=None):
    indexes = [i for i in among or range(len(items)) if items[i].label == entity.noun]
    for lines, field in ((entity.row, "row"), (entity.column, "column")):
        if lines:
            values = {getattr(item, field) for item in items}
            values = sorted(values, reverse=lines.origin in ("bottom", "right"))
            expected = [value for rank, value in enumerate(values, start=1) if rank in lines.ranks]
            indexes = [
                i for i in indexes if (getattr(items[i], field) in expected) != lines.negated
            ]
    for modifier in entity.modifiers:
        indexes = [i for i in indexes if (items[i].color == modifier.text) != modifier.negated]
    keys = None
    for link in (*entity.relations, *entity.comparisons):
        landmark = resolve_landmark(link.landmarks[0], items)
        if link.negated and not landmark:
            raise UndecidedError
        name = link.preposition if isinstance(link, Relation) else link.comparator
        if name in ("nearest", "farthest"):
            indexes = [i for i in indexes if landmark and items[i] is not landmark]
            scale = 5 if name == "nearest" else -5
            distances = {i: math.dist(get_center(items[i]), get_center(landmark)) for i in indexes}
            keys = {i: scale * math.log(distance) for i, distance in distances.items()}
        else:
            selector = (SIDES | SIZES)[name]
            limit = landmark and get_key(selector, landmark)
            indexes = [
                i
                for i in indexes
                if bool(landmark and is_before(get_key(selector, items[i]), limit)) != link.negated
            ]
    excluded = {i for e in entity.exclusions if indexes for i in resolve_entity(e, items, indexes)}
    indexes = [i for i in indexes if i not in excluded]
    if entity.selector:
        keys = {i: get_key(entity.selector, items[i]) for i in indexes}
    if keys is None:
        return indexes
    selected = select_ranks({i: keys[i] for i in indexes}, entity)
    if entity.selector_negated and not selected and indexes:
        raise UndecidedError
    return [i for i in indexes if (i in selected) != entity.selector_negated]


def resolve_phrase(tree, items):
    """Return the targets, and whether they are the only answer and agree with every count."""
    operands = [tree, *tree.conjuncts]
    answers = [resolve_entity(operand, items) for operand in operands]
    if tree.conjunction == "and" and not all(answers):
        return [], False
    is_valid = all(e.count in (ALL, len(a)) for e, a in zip(operands, answers, strict=True) if a)
    targets = sorted({index for answer in answers for index in answer})
    singles = [a[0] for e, a in zip(operands, answers, strict=True) if a and e.count == 1]
    if tree.conjunction == "or" and len(singles) == sum(map(bool, answers)):
        return targets, is_valid and len(targets) == 1
    return targets, is_valid and len(set(singles)) == len(singles)


def make_scatter(rng, count):
    """Return boxes of many sizes, no two of which share a row or a column."""
    items = []
    for x, y in zip(*(rng.sample(range(1, count + 1), count) for _ in "xy"), strict=True):
        width, height = (15 * 1.15 ** rng.randrange(8) for _ in "xy")
        box = (100 * x - width, 100 * y - height, 100 * x + width, 100 * y + height)
        items.append(Item(box, rng.choice(NOUNS), rng.choice(COLORS)))
    return items


def make_grid(rng, row_count, column_count):
    """Return a shuffled grid of cups with uneven spacing, jitter and a tilt of up to 10 degrees."""
    angle, items = math.radians(rng.uniform(-10, 10)), []
    xs, ys = ([90 * i + rng.uniform(0, 20) for i in range(n)] for n in (column_count, row_count))
    for row, y in enumerate(ys):
        for column, x in enumerate(xs):
            u = 900 + x * math.cos(angle) - y * math.sin(angle) + rng.uniform(-4, 4)
            v = 900 + x * math.sin(angle) + y * math.cos(angle) + rng.uniform(-4, 4)
            items.append(Item((u, v, u + 55, v + 55), "cup", rng.choice(COLORS), row, column))
    return rng.sample(items, len(items))


def sample_noun_phrase(rng, nouns):
    modifiers = (Modifier(rng.choice(COLORS), rng.random() < 0.3),) * (rng.random() < 0.4)
    return Entity(rng.choice(nouns), modifiers)


def sample_ordinal(rng, entity, selectors, max_rank):
    entity = replace(entity, selector=rng.choice(selectors), rank=rng.randint(1, max_rank))
    match rng.randrange(6):
        case 0:
            return replace(entity, count=rng.randint(2, 4))
        case 1:
            return replace(entity, count=2, listed_ranks=(entity.rank, entity.rank + 2))
        case 2:
            return replace(entity, selector_negated=True)
    return entity


def sample_tree(rng, max_rank, depth=2):
    entity, selectors = sample_noun_phrase(rng, NOUNS), [*SIZES.values(), *SIDES.values(), "top"]

    def sample_landmark():
        landmark = sample_tree(rng, 2, depth - 1)
        selector = landmark.selector or rng.choice(selectors)
        settings = {"count": 1, "listed_ranks": (), "selector_negated": False}
        relations = tuple(r for r in landmark.relations if r.preposition in SIDES)
        return (replace(landmark, selector=selector, relations=relations, **settings),)

    kind, negated = rng.randrange(6) if depth else 0, rng.random() < 0.25
    if kind == 1:
        relation = Relation(rng.choice(("nearest", "farthest")), sample_landmark())
        return replace(entity, relations=(relation,), rank=rng.randint(1, 2))
    if kind == 2:
        relation = Relation(rng.choice([*SIDES]), sample_landmark(), negated)
        entity = replace(entity, relations=(relation,))
    elif kind == 3:
        comparison = Comparison(rng.choice([*SIZES]), sample_landmark(), negated)
        entity = replace(entity, comparisons=(comparison,))
    elif kind == 4:
        excluded = replace(sample_noun_phrase(rng, [entity.noun]), selector=rng.choice(selectors))
        return replace(entity, count=ALL, exclusions=(excluded,))
    if rng.random() < 0.6:
        return sample_ordinal(rng, entity, selectors, max_rank)
    return replace(entity, count=rng.choice((ALL, ALL, 2, 3) if kind == 2 else (ALL, 1, 2, 3)))


def sample_phrase(rng, max_rank):
    tree = sample_tree(rng, max_rank)
    if rng.random() < 0.75:
        return tree
    other = replace(sample_tree(rng, max_rank, depth=0), selector_negated=False)
    conjunction = rng.choice(("and", "or")) if tree.count == other.count else "and"
    return replace(tree, conjuncts=(other,), conjunction=conjunction)


def sample_grid_tree(rng, row_count, column_count):
    def sample_lines(origins, count):
        ranks = sorted(rng.sample(range(1, count + 2), rng.choice((1, 1, 1, 2))))
        return GridLines(rng.choice(origins), tuple(ranks))

    entity = replace(sample_noun_phrase(rng, ["cup"]), count=ALL)
    row = sample_lines(("top", "bottom"), row_count)
    column = sample_lines(("left", "right"), column_count)
    match rng.randrange(4):
        case 0:
            return replace(entity, row=row, column=replace(column, negated=rng.random() < 0.3))
        case 1:
            entity = replace(entity, row=row, count=1)
            return sample_ordinal(rng, entity, ("left", "right"), column_count + 1)
        case 2:
            entity = replace(entity, column=column, count=1)
            return sample_ordinal(rng, entity, ("top", "bottom"), row_count + 1)
    return entity


def compare_with_oracle(items, trees):
    """Assert that every decided tree has the oracle's answer, and count the outcomes."""
    outcomes = Counter()
    for tree, result in zip(trees, execute_trees(items, trees), strict=True):
        try:
            targets, is_valid = resolve_phrase(tree, items)
        except UndecidedError:
            continue
        assert result.certainty == 1, tree
        if not targets:
            assert result.presence < 0.01, tree
        elif is_valid:
            assert (result.indexes, result.is_confident) == (targets, True), tree
        else:
            assert result.presence > 0.99 and (result.is_flagged or result.correctness < 0.51), tree
        outcomes["absent" if not targets else "found" if is_valid else "ambiguous"] += 1
    return outcomes


def test_random_trees_on_scattered_boxes_match_oracle():
    outcomes = Counter()
    for seed in range(20):
        rng = Random(seed)
        items = make_scatter(rng, rng.randint(2, 60))
        trees = [sample_phrase(rng, 1 + len(items) // 3) for _ in range(20)]
        outcomes += compare_with_oracle(items, trees)
    assert min(outcomes[name] for name in ("absent", "found", "ambiguous")) > 30


def test_random_trees_on_tilted_uneven_grids_match_oracle():
    outcomes = Counter()
    for seed in range(20):
        rng = Random(seed)
        shape = rng.randint(2, 9), rng.randint(2, 9)
        trees = [sample_grid_tree(rng, *shape) for _ in range(10)]
        outcomes += compare_with_oracle(make_grid(rng, *shape), trees)
    assert outcomes["found"] > 60 and outcomes["absent"] > 20


@pytest.mark.parametrize("seed", range(3))
def test_box_limit_matches_oracle(seed):
    rng, shape = Random(seed), (25, limits.BOXES // 25)
    trees = [sample_grid_tree(rng, *shape), Entity("cup", count=ALL)]
    assert compare_with_oracle(make_grid(rng, *shape), trees)["found"]


def test_every_rank_is_reachable_at_box_limit():
    items = [Item((10 * i, 0, 10 * i + 9, 9)) for i in range(limits.BOXES)]
    ranks = (617, limits.BOXES, limits.BOXES + 1, 10**30)
    results = execute_trees(items, [Entity("cup", selector="left", rank=rank) for rank in ranks])
    assert [result.indexes for result in results] == [[616], [limits.BOXES - 1], [], []]
