"""The starter model on real images."""

import math

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from skimage import data
from torchvision.ops import box_iou

import refexp
from refexp.checkpoint.bundle import STARTER, Bundle
from refexp.config.data import PrepareConfig
from refexp.data.reading import read_data
from refexp.images import open_image
from refexp.modeling.parser.network import Parser
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.structures.parse_tree import Entity, Parse
from refexp.training.word_lists import INSULTS

CUP = (170, 15, 412, 305)  # a red cup, in scikit-image's "coffee"


@pytest.fixture(scope="module")
def model():
    return refexp.load()


def make_cup_grid(columns, rows=1):
    """Return an image of identical cups, and their boxes."""
    image = Image.fromarray(np.tile(data.coffee()[:, 60:520], (rows, columns, 1)))
    corners = [(460 * column - 60, 400 * row) for row in range(rows) for column in range(columns)]
    return image, [[CUP[0] + x, CUP[1] + y, CUP[2] + x, CUP[3] + y] for x, y in corners]


@pytest.fixture(scope="module")
def two_cups(model):
    return model.encode(*make_cup_grid(2))


def test_missing_category_is_absent(model, two_cups):
    for scene in (two_cups, model.encode(make_cup_grid(2)[0])):
        match = scene.find("the giraffe")
        assert (match.status, match.box, match.index) == ("absent", None, None)


@pytest.mark.parametrize("count", [1, 100])
def test_absence_is_independent_of_candidate_count(model, count):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, [500, 300], (count - 1, 2))
    others = np.hstack([corners, corners + rng.uniform(20, 100, corners.shape)])
    scene = model.encode(data.coffee(), [CUP, *others.tolist()])

    absent = scene.find_all(["the giraffe", "man in a blue shirt", "the red bus"])
    assert [match.status for match in absent] == ["absent"] * 3
    assert scene.find("the cup").status != "absent"


def test_a_bare_name_with_two_instances_is_ambiguous(model):
    image, boxes = make_cup_grid(2)
    match = model.encode(image, [[265, 230, 365, 330], *boxes, [0, 330, 60, 400]]).find("the cup")
    assert match.status == "ambiguous"
    assert {candidate.index for candidate in match.ranking[:2]} == {1, 2}


def test_left_is_mirror_equivariant(model, two_cups):
    image, boxes = make_cup_grid(2)
    mirrored = [[image.width - x1, y0, image.width - x0, y1] for x0, y0, x1, y1 in boxes]
    before = two_cups.find("left cup")
    after = model.encode(ImageOps.mirror(image), mirrored).find("left cup")
    assert (before.status, before.index, after.status, after.index) == ("found", 0, "found", 1)


def test_find_is_invariant_to_box_order(model, two_cups):
    image, boxes = make_cup_grid(2)
    match = model.encode(image, boxes[::-1]).find("right cup")
    assert (match.box, match.index) == (two_cups.find("right cup").box, 0)


def test_batched_extraction_matches_single_image(model, two_cups):
    image, boxes = make_cup_grid(2)
    batch = model.extract_features([open_image(data.chelsea()), image], [None, boxes])
    together = model.build_scene(batch[1], boxes, image=image).find("left cup")
    alone = two_cups.find("left cup")
    assert together.box == alone.box
    assert together.confidence == pytest.approx(alone.confidence, abs=1e-4)


def test_find_ignores_case_and_punctuation(two_cups):
    baseline = two_cups.find("the cup on the left")
    uppercase = two_cups.find("The CUP on the left!")  # the parser reads case, for printed text
    assert (uppercase.status, uppercase.index) == (baseline.status, baseline.index)
    assert uppercase.ranking[0].probability == pytest.approx(
        baseline.ranking[0].probability, abs=1e-3
    )
    paused = two_cups.find("the cup, on the left")  # the parser reads a comma, as it can matter
    assert (paused.status, paused.index) == (baseline.status, baseline.index)


def test_unseen_word_is_grounded(model):
    boxes = [[20, 15, 365, 512], [355, 0, 470, 290], [278, 343, 505, 512]]
    assert "spacecraft" not in Vocabulary.open(Bundle.open(STARTER).directory)
    assert model.encode(data.astronaut(), boxes).find("the spacecraft").index == 1


@pytest.mark.parametrize("phrase", ["?!", "☕"])
def test_a_phrase_without_words_is_absent(two_cups, phrase):
    match = two_cups.find(phrase)
    assert (match.status, match.confidence) == ("absent", 0)


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ([0, 0, math.nan, 9], "box 1"),
        ([50, 0, 10, 9], "box 1"),
        ([700, 0, 800, 9], "box 1.*outside"),
    ],
)
def test_invalid_box_and_empty_phrase_are_rejected(model, two_cups, box, cause):
    with pytest.raises(refexp.InputError, match=cause):
        model.encode(data.coffee(), [CUP, box])
    with pytest.raises(refexp.InputError, match="empty"):
        two_cups.find("  ")


def test_overhanging_tiny_and_duplicate_boxes_are_supported(model):
    boxes = [[-4, 300, 80, 403], [599, 399, 600, 400], list(CUP), list(CUP)]
    scene = model.encode(data.coffee(), boxes)
    match, descriptions = scene.find("the cup"), scene.describe()
    assert (match.status, match.box) == ("ambiguous", list(CUP))
    assert [d.box for d in descriptions] == boxes and all(d.text for d in descriptions)
    assert not descriptions[2].unambiguous and not descriptions[3].unambiguous


def test_no_candidates_or_blank_image_is_absent(model):
    blank = Image.new("RGB", (320, 240), "white")
    for scene in (
        model.encode(data.coffee(), []),
        model.encode(blank),
        model.encode(blank, [[9, 9, 99, 99]]),
    ):
        assert scene.find("the cup").status == "absent"
        assert scene.describe() == []


def test_identical_cups_get_distinct_descriptions(model):
    scene = model.encode(*make_cup_grid(2, 2))
    descriptions = scene.describe()
    assert len({d.text for d in descriptions}) == 4
    assert any(d.unambiguous for d in descriptions)
    for description in descriptions:
        match = scene.find(description.text)
        assert description.unambiguous <= (match.indexes == [description.index])


def test_output_vocabulary_excludes_insults():
    vocabulary = Vocabulary.open(Bundle.open(STARTER).directory)
    assert "fat" in vocabulary
    assert not set(INSULTS) & set(vocabulary.output_words)


def test_first_pass_refcoco_accuracy_meets_floor(real_data):
    model, is_correct = refexp.load(mode="fast"), []
    for record in read_data(PrepareConfig(data=real_data / "refcoco-mini/refcoco")).split("val")[
        :24
    ]:
        scene = model.encode(record.image, [region.box for region in record.regions])
        matches = scene.find_all([phrase.text for phrase in record.phrases])
        is_correct += [m.index == p.target for m, p in zip(matches, record.phrases, strict=True)]
    assert np.mean(is_correct) >= 0.75


@pytest.fixture(scope="module")
def four_cups(model):
    image, boxes = make_cup_grid(4)
    return model.encode(image, boxes)


@pytest.mark.parametrize(
    ("phrase", "indexes"),
    [
        ("the third cup from the left", [2]),
        ("could you hand me the second cup from the right?", [2]),
        ("all the cups", [0, 1, 2, 3]),
        ("the two leftmost cups", [0, 1]),
        ("the cup directly to the right of the leftmost cup", [1]),
        ("the green cup", []),
    ],
)
def test_ordinals_plurals_commands_and_false_colors(four_cups, phrase, indexes):
    assert sorted(four_cups.find(phrase).indexes) == indexes


@pytest.mark.parametrize("phrase", ["the zorblax", "la taza de la izquierda", "qwx vbn"])
def test_unreadable_phrase_is_never_found(two_cups, phrase):
    assert two_cups.find(phrase).status != "found"


def test_open_vocabulary_objects_and_parts_are_found(model):
    coffee, cat = model.encode(data.coffee()), model.encode(data.chelsea())
    for scene, phrase, box in (
        (coffee, "the saucer", (75, 70, 480, 390)),
        (cat, "the cat's nose", (228, 218, 300, 270)),
    ):
        assert box_iou(torch.tensor([scene.find(phrase).box]), torch.tensor([box])) > 0.5
    assert len(cat.find("both eyes").boxes) == 2


def test_label_containing_grammar_words_is_one_noun(model):
    image, boxes = make_cup_grid(2)
    scene = model.encode(image, boxes, labels=["7 of hearts", "left turn sign"])
    assert [scene.find(f"the {name}").index for name in scene.labels] == [0, 1]
    assert all(name in d.text for name, d in zip(scene.labels, scene.describe(), strict=True))


def test_exact_answer_is_no_more_confident_than_its_parse(model, monkeypatch):
    tree = Entity("cup", selector="right")
    monkeypatch.setattr(Parser, "parse", lambda _, texts: [Parse(tree, float(t)) for t in texts])
    scene = model.encode(*make_cup_grid(2), labels=["cup", "cup"])
    confident, doubtful = scene.find_all(["0.95", "0.6"])
    assert (confident.status, confident.index) == ("found", 1)
    assert (doubtful.status, doubtful.index) == ("ambiguous", 1)
    assert doubtful.confidence == pytest.approx(0.6, abs=0.01)
