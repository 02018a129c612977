"""The composer's learned path: its probability algebra, and what training achieves."""

from dataclasses import replace
from itertools import chain, cycle, product
from math import prod
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import poisson_binom
from torch.testing import assert_close

from refexp.config.open_vocabulary import ComposerConfig
from refexp.data.synthetic.query_sampler import SceneGraph, sample_queries
from refexp.modeling.composer.answers import find_nested_duplicates, select_likely_members
from refexp.modeling.composer.graph import Graph
from refexp.modeling.composer.network import Composer
from refexp.modeling.composer.probability import compute_count_cdf
from refexp.modeling.composer.relations import RelationHead
from refexp.structures.spatial_predicates import SceneObject
from refexp.training.composer.labels import Labels, build_labels, is_answer_correct
from refexp.training.composer.objective import ComposerObjective
from refexp.training.composer.samples import TrainingSample
from refexp.training.loop import train
from tests.modeling.composer.scenes import (
    CONFIG,
    Item,
    get_untrained_composer,
    make_graph,
    make_pool,
)

SIZE, OBJECT_COUNT, LANDMARKS = (256, 256), 6, ("dog", "book", "lamp")


@given(st.lists(st.floats(0, 0.99) | st.just(1.0), min_size=1, max_size=12))
def test_count_cdf_matches_scipy(probabilities):
    bounds = torch.arange(-1, 14)
    expected = poisson_binom.cdf(bounds.numpy(), probabilities)
    actual = compute_count_cdf(torch.tensor(probabilities), bounds)
    assert actual.tolist() == pytest.approx(expected, abs=1e-4)


def test_count_cdf_of_many_uncertain_events_is_accurate_and_differentiable():
    torch.manual_seed(0)
    probabilities, bounds = torch.rand(300).requires_grad_(), torch.arange(0, 300, 5)
    actual = compute_count_cdf(probabilities, bounds)
    expected = poisson_binom.cdf(bounds.numpy(), probabilities.tolist())
    assert actual.tolist() == pytest.approx(expected, abs=0.01)
    assert torch.autograd.grad(actual.sum(), probabilities)[0].isfinite().all()


@given(st.integers(0, 3), st.data())
def test_is_answer_correct_requires_one_box_per_target(targets, data):
    candidates = st.lists(st.tuples(st.booleans(), st.integers(0, targets)), min_size=1, max_size=5)
    rows = data.draw(candidates)
    answer, hits = (torch.tensor([column]) for column in zip(*rows, strict=True))
    expected = sorted(hit for chosen, hit in rows if chosen) == list(range(1, targets + 1))
    assert is_answer_correct(answer, hits, torch.tensor([targets])).item() == expected


def test_nested_duplicates_require_a_more_probable_member():
    eye, pupil, other, face = [1, 1, 3, 2], [1.5, 1, 2.5, 2], [5, 1, 7, 2], [0, 0, 8, 6]
    boxes = torch.tensor([[eye, pupil, other, face]] * 2) / 10
    # In the second row the face is the most probable, but not a member, so it suppresses nothing.
    members = torch.tensor([[3, 2, 2.5, 1], [-2, -1.5, -3, -1]])
    assert find_nested_duplicates(boxes, members, CONFIG.answer).tolist() == [
        [False, True, False, True],
        [False] * 4,
    ]


def test_member_threshold_rises_with_the_best_logit():
    members = torch.tensor([[6, 5, 0.8, -1], [1.5, 1, 0.8, -1]])
    assert select_likely_members(members, CONFIG.answer).sum(1).tolist() == [2, 3]


def simulate(seed, kinds, shortlist=OBJECT_COUNT):
    """Sample queries on a random scene, in which labels are only inputs of the learned heads."""
    rng = Random(seed)
    nouns = ["cup"] * rng.randint(3, 5)
    nouns += LANDMARKS[: OBJECT_COUNT - len(nouns)]
    corners = [(rng.uniform(0, 216), rng.uniform(0, 216)) for _ in nouns]
    boxes = [(x, y, x + rng.uniform(25, 40), y + rng.uniform(25, 40)) for x, y in corners]
    objects = [SceneObject(box, frozenset([noun])) for box, noun in zip(boxes, nouns, strict=True)]
    if "attribute" in kinds:
        colored = zip(objects, cycle(("red", "blue", "green", "black")))
        objects = [replace(t, color=c, possible_colors=frozenset([c])) for t, c in colored]
    scene_graph = SceneGraph(objects, nouns, 256, True)
    if not (queries := sample_queries(scene_graph, 8, rng, kinds)):
        return None
    items = list(map(Item, boxes, nouns, strict=True))
    graph, rows = make_graph(items, [query.entity for query in queries], SIZE, shortlist)
    graph = graph._replace(label_weights=0 * graph.label_weights, label_probs=0 * graph.label_probs)
    samples = [TrainingSample(q.entity, q.targets, True, generated=True) for q in queries]
    pool = make_pool(items, SIZE)
    return graph, build_labels(samples, scene_graph, SIZE, pool, graph, rows.entities), queries


ALL_KINDS = dict.fromkeys(["name", "attribute", "ordinal", "relation", "plural", "negation"], 1)


@pytest.fixture
def untrained():
    return get_untrained_composer()


def test_joined_graph_matches_separate_graphs(untrained):
    graphs = [simulate(seed, ALL_KINDS)[0] for seed in range(5)]
    assert sum(bool(len(g.relations.entity) and len(g.modifiers.entity)) for g in graphs) > 1
    separate = [torch.cat(parts) for parts in zip(*map(untrained, graphs), strict=True)]
    assert_close(list(untrained(Graph.join(graphs))), separate, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ALL_KINDS)
def test_shortlist_padding_does_not_change_output(untrained, kind):
    tight, loose = (untrained(simulate(1, {kind: 1}, length)[0]) for length in (OBJECT_COUNT, 20))
    assert_close(loose.choice[:, :OBJECT_COUNT].exp(), tight.choice.exp(), atol=1e-4, rtol=0)
    assert_close(loose.presence_logit, tight.presence_logit, atol=1e-3, rtol=0)
    assert not loose.answer[:, OBJECT_COUNT:].any()


@pytest.mark.parametrize("pooling", ["noisy_or", "max"])
def test_relation_pooling_matches_enumeration(pooling):
    torch.manual_seed(0)
    graph = Graph.join([simulate(seed, {"relation": 1})[0] for seed in range(3)])
    rows, entity_probs = graph.relations, torch.rand(graph.valid_mask.shape)
    relation_probs, _, support, _ = RelationHead(CONFIG).pool_landmarks(
        graph, rows, rows.landmark, entity_probs, pooling
    )

    for held, probabilities in zip(
        relation_probs[..., 0].flatten(), support.flatten(0, 1).tolist(), strict=True
    ):
        some = [item for item in product((0, 1), repeat=OBJECT_COUNT) if any(item)]
        either = sum(
            prod(p if c else 1 - p for p, c in zip(probabilities, item, strict=True))
            for item in some
        )
        assert held.item() == pytest.approx(
            max(probabilities) if pooling == "max" else either, abs=1e-5
        )
    itself = graph.shortlists[rows.entity, :, None] == graph.shortlists[rows.landmark, None]
    assert not support[itself].any() and support[~itself].all()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    batches = [simulate(seed, {"ordinal": 1, "relation": 3}) for seed in range(100)]
    batches = [batch[:2] for batch in batches if batch]
    torch.manual_seed(0)
    objective = ComposerObjective(Composer(CONFIG), lambda item, _: item, batches[2:], batches[:2])
    directory = tmp_path_factory.mktemp("composer")
    (directory / "work").mkdir()
    schedule = ComposerConfig(steps=120, batch_images=4, learning_rate=0.015)
    train(objective, schedule, output_directory=directory, checkpoints=directory / "work")
    objective.network.save(directory)
    return Composer.open(directory).requires_grad_(False)


def evaluate_composer(composer, kind, pooling="noisy_or"):
    """Return the accuracy on new scenes, and the context accuracy of the correct answers."""
    graphs, labels, queries = zip(
        *filter(None, (simulate(seed, {kind: 1}) for seed in range(500, 525))), strict=True
    )
    output, labels = composer(Graph.join(graphs), pooling), Labels.join(labels)
    is_correct = is_answer_correct(output.answer, labels.hits, labels.target_counts)
    rows = zip(chain(*queries), output.contexts[output.answer].tolist(), is_correct, strict=True)
    context_hits = [q.context == context for q, context, ok in rows if ok and q.context is not None]
    return is_correct.float().mean().item(), sum(context_hits) / max(len(context_hits), 1)


def test_training_learns_ordinals(trained, untrained):
    before, after = (evaluate_composer(item, "ordinal")[0] for item in (untrained, trained))
    assert after > 0.9 and before < 0.6


def test_latent_contexts_outperform_image_pooling_and_match_landmarks(trained):
    accuracy, true_contexts = evaluate_composer(trained, "relation")
    assert accuracy > evaluate_composer(trained, "relation", "image")[0] + 0.15
    assert accuracy > 0.75 and true_contexts > 0.9
