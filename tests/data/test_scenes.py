import math
import re

import numpy as np
import pytest

from refexp.data.scenes.shapes import COLORS
from refexp.images import open_image
from tests.data.samples import list_phrases, read_dataset

CELL = 320 / 3
NOUN = r"(?:(\w+) )?(circle|square|triangle|star|shape)"


def read_recipe(directory, text):
    (directory / "scenes.yaml").write_text(text)
    return read_dataset(directory / "scenes.yaml")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return read_recipe(tmp_path_factory.mktemp("scenes"), "{train: 60, val: 2, test: 2}")


def measure_shapes(record):
    """Return each shape's words and center, computed from pixels and boxes only."""
    pixels = np.asarray(open_image(record.image))
    names = {rgb: name for name, rgb in COLORS.items()}
    shapes = []
    for region in record.regions:
        left, top, right, bottom = region.box
        x, y = (left + right) / 2, (top + bottom) / 2
        size = "big" if right - left > 75 else "small"
        words = {names[tuple(pixels[int(y), int(x)])], region.category, size, "shape"}
        shapes.append({"words": words, "x": x, "y": y, "column": x // CELL, "row": y // CELL})
    return shapes


def test_phrase_kind_matches_its_text(dataset):
    patterns = {
        "name": r"the (circle|square|triangle|star)",
        "relation": rf"the {NOUN} .* the {NOUN}",
        "position": rf"the (\w+most|highest|lowest) {NOUN}|the {NOUN} (on|at|in) the .*",
        "attribute": rf"the (small |big )?{NOUN}",
    }
    phrases = [phrase for record in dataset.records for phrase in record.phrases]
    for phrase in phrases:
        assert phrase.kind == next(k for k, p in patterns.items() if re.fullmatch(p, phrase.text))
    assert {phrase.kind for phrase in phrases} == set(patterns)


def is_related(words, a, b):
    dx, dy = a["column"] - b["column"], a["row"] - b["row"]
    if "directly" in words:
        steps = {"left": (-1, 0), "right": (1, 0), "above": (0, -1), "below": (0, 1)}
        return (dx, dy) == steps[words.split()[1]]
    return {
        "left of": a["x"] < b["x"],
        "right of": a["x"] > b["x"],
        "above": a["y"] < b["y"],
        "higher than": a["y"] < b["y"],
        "below": a["y"] > b["y"],
        "lower than": a["y"] > b["y"],
        "in the same row as": dy == 0,
        "in the same column as": dx == 0,
        "next to": max(abs(dx), abs(dy)) == 1,
    }[words.removeprefix("to the ")]


def compute_distance(a, b):
    return math.dist((a["x"], a["y"]), (b["x"], b["y"]))


def resolve_phrase(text, shapes):
    """The shapes that `text` is true of, and the shapes that its second noun names."""
    head, rest = re.fullmatch(
        r"the (.*?(?:circle|square|triangle|star|shape)) ?(.*)", text
    ).groups()
    extremes = {"leftmost": ("x", min), "rightmost": ("x", max)}
    extremes |= {"highest": ("y", min), "lowest": ("y", max)}
    matches = [s for s in shapes if set(head.split()) - set(extremes) <= s["words"]]
    if head.split()[0] in extremes:
        axis, pick = extremes[head.split()[0]]
        return [pick(matches, key=lambda s: s[axis])], []
    if relation := re.fullmatch(rf"(.+) the {NOUN}", rest):
        contexts = [s for s in shapes if {relation[2], relation[3]} <= s["words"]]
        assert len(matches) == 2, "the relation must be needed"
        if relation[1] == "closest to":
            return [min(matches, key=lambda s: compute_distance(s, contexts[0]))], contexts
        return [s for s in matches if is_related(relation[1], s, contexts[0])], contexts
    locations = {"left": {"column": 0}, "right": {"column": 2}, "top": {"row": 0}}
    locations |= {"bottom": {"row": 2}, "centre": {"column": 1, "row": 1}}
    for word in set(rest.split()) & set(locations):
        matches = [s for s in matches if locations[word].items() <= s.items()]
    return matches, []


def test_each_phrase_matches_only_its_target(dataset):
    for record in dataset.records:
        shapes = measure_shapes(record)
        assert 5 <= len(shapes) <= 7 and len({phrase.text for phrase in record.phrases}) == 16
        for phrase in record.phrases:
            targets, contexts = resolve_phrase(phrase.text, shapes)
            assert targets == [shapes[phrase.target]], phrase
            assert contexts == ([] if phrase.context is None else [shapes[phrase.context]]), phrase


def test_half_of_phrases_are_relations_with_a_weak_nearest_neighbor_baseline(dataset):
    nearest = []
    for record in dataset.records:
        shapes = measure_shapes(record)
        for phrase in (p for p in record.phrases if p.context is not None):
            ranked = sorted(shapes, key=lambda s: compute_distance(s, shapes[phrase.target]))
            nearest.append(ranked[1] is shapes[phrase.context])

    assert len(nearest) == 8 * len(dataset.records)
    assert np.mean(nearest) < 0.55


def test_only_the_seed_changes_the_held_out_images(dataset, tmp_path):
    def list_held_out(data):
        return [row for row in list_phrases(data) if row[1] != "train"]

    assert list_held_out(read_recipe(tmp_path, "{train: 1, val: 2, test: 2}")) == list_held_out(
        dataset
    )
    assert list_held_out(
        read_recipe(tmp_path, "{train: 1, val: 2, test: 2, seed: 1}")
    ) != list_held_out(dataset)


@pytest.mark.parametrize("count", [1, 2, 40])
def test_phrases_per_image(count, tmp_path):
    dataset = read_recipe(tmp_path, f"{{train: 2, val: 1, test: 1, phrases_per_image: {count}}}")
    assert {len(record.phrases) for record in dataset.records} == {count}
