"""Each operator on small labeled layouts, including the cases that have no single answer."""

from dataclasses import replace
from functools import reduce

import pytest
import torch
from torch.testing import assert_close

from refexp.language.en.label_matching import LabelMatch, match_labels
from refexp.modeling.composer.graph import Graph
from refexp.modeling.composer.network import Composer
from refexp.modeling.composer.outputs import Residuals
from refexp.structures.parse_tree import ALL, Comparison, Entity, GridLines, Modifier, Relation
from tests.modeling.composer.scenes import (
    CONFIG,
    Item,
    execute_trees,
    get_untrained_composer,
    make_graph,
    make_row,
)

CUP, CUPS = Entity("cup"), Entity("cup", count=ALL)
RED, GREEN, BLUE = (Entity("cup", (Modifier(color),)) for color in ("red", "green", "blue"))
ROW = make_row("red cup", "blue cup", "red cup", "green cup", "blue cup")
GRID = [Item((x, y, x + 80, y + 80)) for y in (0, 100, 200) for x in (0, 100, 200, 300, 400)]
SIZES = [Item((200 * i, 0, 200 * i + side, side)) for i, side in enumerate((30, 150, 34, 170, 160))]
TABLE = make_row("cup", "spoon", "plate", "fork")
TWO_PLATES = make_row("cup", "plate", "cup", "fork", "plate")
TRAYS = [Item((0, 0, 200, 200), "tray"), Item((300, 0, 500, 200), "tray"), Item((50, 50, 90, 90))]
MIXED_GRID = [replace(item, label="cup" if i in (7, 12) else "bowl") for i, item in enumerate(GRID)]


def relate(entity, preposition, *landmarks, negated=False):
    return replace(entity, relations=(Relation(preposition, landmarks, negated),))


def compare(entity, comparator, *landmarks):
    return replace(entity, comparisons=(Comparison(comparator, landmarks),))


def join(conjunction, first, *others):
    return replace(first, conjuncts=others, conjunction=conjunction)


def select(selector, **fields):
    return Entity("cup", selector=selector, **fields)


EXACT_CASES = [
    (ROW, select("middle"), [2]),
    (ROW, select("middle", count=3), [1, 2, 3]),
    (ROW, select("end", count=ALL), [0, 4]),
    (ROW, select("left", count=ALL, selector_negated=True), [1, 2, 3, 4]),
    (ROW, relate(CUP, "left_of", GREEN), [2]),
    (ROW, relate(CUPS, "left_of", GREEN), [0, 1, 2]),
    (ROW, relate(RED, "just_right_of", BLUE), [2]),
    (ROW, relate(BLUE, "just_left_of", GREEN), []),
    (ROW, relate(CUPS, "next_to", GREEN), [2, 4]),
    (ROW, relate(CUP, "between", replace(RED, count=ALL)), [1]),
    (ROW, relate(CUP, "between", RED, BLUE), [3]),
    (ROW, relate(RED, "nearest", GREEN, negated=True), [0]),
    (ROW, compare(CUPS, "nearer", GREEN, select("left")), [2, 4]),
    (ROW, join("and", GREEN, replace(CUPS, is_other=True)), [0, 1, 2, 3, 4]),
    (ROW, select("left", count=3, exclusions=(select("left", rank=2),)), [0, 2]),
    (ROW, replace(CUPS, exclusions=(join("and", GREEN, RED),)), [1, 4]),
    (ROW, replace(RED, selector="right", set_size=2), [2]),
    (ROW, Entity("cup", (Modifier("wooden"),), "left", rank=6), []),
    (ROW, Entity("mug", selector="right"), [4]),
    (ROW, Entity("giraffe"), []),
    (ROW, select("left", rank=2, count=ALL, selector_negated=True), [0, 2, 3, 4]),
    (TABLE, Entity("", (Modifier("spoon", negated=True),), count=ALL), [0, 2, 3]),
    (GRID, select("corner", count=4), [0, 4, 10, 14]),
    (GRID, select("bottom_left"), [10]),
    (GRID, select("middle"), [7]),
    (GRID, select("center"), [7]),
    (GRID, relate(CUP, "below", select("top_left")), [5]),
    (GRID, select("right", row=GridLines("middle")), [9]),
    (GRID, compare(CUPS, "same_column", select("top_right")), [9, 14]),
    (MIXED_GRID, Entity("cup", row=GridLines("top", (2,))), [7]),
    (SIZES, select("smallest", count=ALL), [0, 2]),
    (SIZES, select("medium"), [1]),
    (SIZES, Entity("cup", (Modifier("big"),), "left"), [1]),
    (SIZES, compare(CUP, "same_size", select("smallest", rank=2)), []),
    (TABLE, join("or", Entity("knife"), Entity("fork")), [3]),
    (TABLE, join("or", CUP, Entity("zorblax")), [0]),
    (TABLE, join("list", CUPS, Entity("dog", count=ALL), Entity("fork", count=ALL)), [0, 3]),
    (TABLE, Entity("", count=ALL, exclusions=(CUP,)), [1, 2, 3]),
    (TABLE, relate(Entity(""), "between", join("and", Entity("spoon"), Entity("fork"))), [2]),
    (
        TABLE,
        relate(Entity("", count=ALL), "left_of", join("and", Entity("fork"), Entity("plate"))),
        [0, 1],
    ),
    (
        TABLE,
        relate(Entity("", count=ALL), "just_left_of", join("or", Entity("fork"), Entity("spoon"))),
        [0, 2],
    ),
    (TRAYS, relate(Entity("tray"), "with", CUP, negated=True), [1]),
    (TRAYS, relate(CUP, "in", Entity("tray", selector="right")), []),
]


@pytest.mark.parametrize(("items", "tree", "expected"), EXACT_CASES)
def test_operator_is_exact(items, tree, expected):
    (result,) = execute_trees(items, [tree])
    assert result.indexes == expected
    assert result.is_confident if expected else result.presence < 0.01


@pytest.mark.parametrize(
    ("items", "tree"),
    [
        (ROW, select("top")),
        (ROW[:4], select("middle")),
        (ROW, select("end")),
        (ROW, Entity("cup", count=6)),
        (ROW, Entity("cup", count=2)),
        (ROW, select("left", count=6)),
        (ROW, select("left", set_size=2)),
        (ROW, relate(CUP, "next_to", GREEN)),
        (ROW, relate(CUP, "between", replace(RED, count=3))),
        (ROW, replace(GREEN, is_other=True)),
        (ROW, select("left", has_possessive=True)),
        (ROW, select("right", count=2, exclusions=(select("left"),))),
        (ROW, Entity("zorblax")),
        (GRID, select("left")),
        (TWO_PLATES, relate(CUP, "left_of", Entity("plate"))),
        (TABLE, join("or", CUP, Entity("spoon"))),
    ],
)
def test_underdetermined_tree_is_flagged_or_doubtful(items, tree):
    (result,) = execute_trees(items, [tree])
    assert result.indexes
    assert result.is_flagged or (result.certainty == 1 and result.correctness < 0.51)


@pytest.mark.parametrize("has_labels", [True, False])
def test_every_operator_trains_in_a_joined_batch(has_labels):
    graphs = [
        make_graph(
            [item if has_labels else replace(item, label="") for item in items],
            [tree],
            shortlist=15,
            can_grow=False,
        )[0]
        for items, tree, _ in EXACT_CASES
    ]
    torch.manual_seed(0)
    composer = Composer(CONFIG).eval()
    output = composer(Graph.join(graphs))
    with torch.no_grad():
        separate = torch.cat([composer(graph).presence_logit for graph in graphs])
    assert_close(output.presence_logit, separate, atol=1e-3, rtol=0)
    loss = output.choice.exp()[:, 0] + output.members[:, 0] + output.presence_logit
    gradients = torch.autograd.grad(loss.sum(), list(composer.parameters()), allow_unused=True)
    assert all(gradient is None or gradient.isfinite().all() for gradient in gradients)
    # With labels every case is exact, so no weight affects it.
    assert any(gradient is not None and gradient.any() for gradient in gradients) != has_labels


@pytest.mark.parametrize(
    ("items", "tree", "expected"),
    [
        (GRID, replace(CUPS, row=GridLines("bottom"), column=GridLines("left", (2, 4))), [11, 13]),
        (
            GRID,
            replace(CUPS, exclusions=(replace(CUPS, row=GridLines("top", (1, 2))),)),
            [10, 11, 12, 13, 14],
        ),
        (SIZES, compare(CUPS, "larger", select("smallest", rank=2)), [1, 3, 4]),
    ],
)
def test_operator_applies_to_uncertain_instances(items, tree, expected):
    graph, _ = make_graph([replace(item, label="") for item in items], [tree], shortlist=len(items))
    composer = get_untrained_composer()
    initial = composer(graph)
    output = composer(graph, residuals=Residuals(4 - initial.instances, 4 - initial.nouns))
    assert sorted(graph.shortlists[0, output.entity_probs[0] > 0.5].tolist()) == expected
    assert output.certainty == 0 and output.entity_probs.max() < 1


def test_choice_is_uniform_over_equal_instances():
    output = get_untrained_composer()(make_graph(ROW, [CUP])[0])
    assert output.choice.exp()[0, :5].tolist() == pytest.approx([0.2] * 5, abs=1e-3)
    assert output.correctness_logit.sigmoid().item() == pytest.approx(0.2, abs=1e-3)
    assert output.presence_logit.sigmoid() > 0.999


@pytest.mark.parametrize(
    "tree", [select("front"), Entity("cup", (Modifier("wooden"),)), relate(CUP, "behind", GREEN)]
)
def test_certainty_is_zero_where_boxes_do_not_decide(tree):
    assert execute_trees(ROW, [tree])[0].certainty == 0


def test_color_is_undecided_on_a_multicolored_box():
    assert execute_trees(make_row("red cup", "cup"), [RED])[0].certainty == 0


def test_detector_scores_lower_certainty_and_suppress_duplicates():
    items = [*ROW[:2], replace(ROW[0], box=(2, 50, 82, 130))]
    (result,) = execute_trees(items, [CUPS], scores=[0.95, 0.9, 0.6])
    assert result.indexes == [0, 1] and result.certainty == pytest.approx(0.8)


@pytest.mark.parametrize("small_logit", [-1, 0, 4])
def test_smallest_is_not_the_largest_without_labels(small_logit):
    items = [Item((0, 0, 150, 150), ""), Item((200, 0, 240, 40), "")]
    graph, _ = make_graph(items, [select("smallest")], shortlist=2)
    composer = get_untrained_composer()
    logits = torch.tensor([4.0, small_logit])[graph.shortlists]
    output = composer(graph, residuals=Residuals(instances=logits - composer(graph).instances))
    assert output.get_answer_indexes(graph) == [[1]]


def test_zero_residuals_change_nothing_and_receive_gradients():
    unlabeled = [replace(item, label="") for item in ROW]
    graph, rows = make_graph(unlabeled, [relate(RED, "left_of", GREEN)])
    composer = get_untrained_composer()
    expected = composer(graph)
    templates = (expected.instances, expected.nouns, expected.checks, expected.choice)
    residuals = Residuals(*(torch.zeros_like(values, requires_grad=True) for values in templates))
    output = composer(graph, residuals=residuals)

    assert_close(output, expected)
    gradients = torch.autograd.grad(output.choice[0, 0] + output.presence_logit[0], residuals)
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)
    assert [(check.text, check.kind, check.entity_row) for check in rows.checks] == [
        ("red", "attribute", 0),
        ("green", "attribute", 1),
        ("green cup", "landmark", 0),
    ]


def test_residuals_do_not_override_labels_or_plain_colors():
    graph, _ = make_graph(ROW, [RED])
    composer = get_untrained_composer()
    expected = composer(graph)
    templates = (expected.instances, expected.nouns, expected.checks, expected.choice)
    residuals = Residuals(*(9 * torch.randn_like(values) for values in templates))
    assert_close(composer(graph, residuals=residuals).choice, expected.choice)


def test_plural_shortlist_holds_every_unlabeled_given_box():
    graph, _ = make_graph(make_row(*[""] * 144), [CUPS], shortlist=96)
    assert sorted(graph.shortlists[0].tolist()) == list(range(144)) and graph.valid_mask.all()


def test_nested_exclusions_give_a_graph_of_polynomial_size():
    def nest_tree(landmark, _):
        return replace(relate(select("left"), "right_of", landmark), exclusions=(select("left"),))

    graph, rows = make_graph(ROW, [reduce(nest_tree, range(25), CUP)])
    assert len(rows.entities) == 51 and get_untrained_composer()(graph).certainty == 1


@pytest.mark.parametrize(
    ("noun", "label", "expected"),
    [
        ("cup", "cups", LabelMatch.SAME),
        ("mug", "coffee mug", LabelMatch.SAME),
        ("bottle", "bottle of water", LabelMatch.SAME),
        ("couch", "sofa", LabelMatch.SAME),
        ("animal", "dog", LabelMatch.SAME),
        ("person", "woman", LabelMatch.SAME),
        ("woman", "person", LabelMatch.POSSIBLE),
        ("coffee mug", "mug", LabelMatch.POSSIBLE),
        ("sneaker", "shoe", LabelMatch.UNRELATED),
        ("dog", "hot dog", LabelMatch.DIFFERENT),
        ("knife", "fork", LabelMatch.DIFFERENT),
    ],
)
def test_match_labels(noun, label, expected):
    assert match_labels(noun, [label]) == {label: expected}


def test_literal_label_has_priority_over_its_synonym():
    assert match_labels("mug", ["cup", "mug"])["cup"] == LabelMatch.DIFFERENT
