"""Patch-to-object assignment, and the name bank."""

from dataclasses import replace
from itertools import permutations
from random import Random
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import box_iou

from refexp.errors import InputError
from refexp.modeling.composer.candidate_features import compute_patch_logits
from refexp.modeling.detectors.class_head import ClassHead, ClassHeadConfig
from refexp.records import Record, Region
from refexp.structures.image_features import Patches
from refexp.training.class_head import ClassObjective
from refexp.training.names import extend_name_bank

NAMES = ["cup", "dog"]
HEAD_CONFIG = ClassHeadConfig(names=NAMES, token_channels=5, query_dimensions=3, width=16)
CUP, DOG = Region((0, 0, 40, 40), "cup"), Region((60, 60, 100, 100), "Dog")
# Two on the cup, a loose one on the dog, and one on nothing.
BOXES = [(0, 0, 40, 48), (0, 0, 40, 41), (50, 50, 85, 85), (0, 70, 20, 90)]


def build_objective_and_batch(regions, boxes=BOXES, complete=True):
    """The objective for one image whose patches have these boxes, and its batch."""
    torch.manual_seed(0)
    patches = Patches.from_grid(torch.tensor(boxes) / 100, torch.zeros(4, 4), torch.randn(4, 5))
    record = Record("one", None, 100, 100, "train", tuple(regions), (), complete=complete)
    store, head = {"one": SimpleNamespace(patches=patches)}, ClassHead(HEAD_CONFIG)
    objective = ClassObjective(head, store, [record], [record])
    return objective, objective.build_batch([0], Random(0))


def test_assignment_matches_best_patch_and_ignores_duplicates():
    objective, batch = build_objective_and_batch([DOG, CUP])
    assert batch[1].classes.tolist() == [[-1, 0, 1, -1]]
    assert_close(batch[1].boxes[0, :3] * 100, torch.tensor([CUP.box, CUP.box, DOG.box]).float())

    logits = torch.zeros(1, 4, 2, requires_grad=True)
    objective.network = lambda patches: (logits, patches.boxes)
    (gradient,) = torch.autograd.grad(objective.compute_losses(batch)["classes"], logits)
    assert (-gradient[0]).sign().tolist() == [[0, -1], [1, -1], [-1, 1], [-1, -1]]


@given(st.integers(0, 10**6))
def test_assignment_is_optimal_one_to_one_matching(seed):
    rng = Random(seed)
    boxes = [[edge + rng.uniform(0, 25) for edge in (0, 0, 70, 70)] for _ in range(6)]
    _, (_, assignment) = build_objective_and_batch(
        map(Region, boxes[4:], NAMES, strict=False), boxes[:4]
    )
    overlap = box_iou(torch.tensor(boxes[:4]), torch.tensor(boxes[4:]))
    best = max(overlap[cup, 0] + overlap[dog, 1] for cup, dog in permutations(range(4), 2))
    cup, dog = (assignment.classes[0].tolist().index(name) for name in (0, 1))
    assert_close(overlap[cup, 0] + overlap[dog, 1], best)


@pytest.mark.parametrize("other", [{"category": "cup", "crowd": True}, {"category": "new to val"}])
def test_crowd_or_unknown_class_is_not_background(other):
    _, (_, assignment) = build_objective_and_batch([CUP, Region((0, 60, 30, 100), **other)])
    assert assignment.classes.tolist() == [[-1, 0, -1, -1]]
    assert assignment.weights.tolist() == [[1, 1, 1, 0]]


def test_assignment_handles_zero_or_excess_objects():
    for regions, matched in (([], 0), ([CUP] * 9, 2)):
        objective, batch = build_objective_and_batch(regions)
        assert (batch[1].classes >= 0).sum() == matched
        assert all(loss.isfinite() for loss in objective.compute_losses(batch).values())


def test_padding_of_image_with_fewer_patches_does_not_change_losses():
    objective, single_batch = build_objective_and_batch([DOG, CUP])
    objective.network.eval()
    patches, record = objective.store["one"].patches, objective.train[0]
    # Its patches all lie in a crowd, so that it adds no loss of its own.
    crowd = replace(record, id="tiled", regions=(Region((0, 0, 100, 100), "cup", crowd=True),))
    objective.store["tiled"] = SimpleNamespace(patches=Patches.concatenate([patches] * 3))
    objective.train = [record, crowd]

    padded_batch = objective.build_batch([0, 1], Random(0))

    assert padded_batch[0].boxes.shape == (2, 12, 4)
    assert_close(objective.compute_losses(padded_batch), objective.compute_losses(single_batch))


def test_new_head_matches_frozen_detector():
    head = ClassHead(HEAD_CONFIG)
    head.queries.normal_()
    patches = Patches.from_grid(torch.tensor(BOXES) / 100, torch.randn(4, 4), torch.randn(4, 5))
    assert_close(head(patches), (compute_patch_logits(patches.keys, head.queries), patches.boxes))


def embed(texts):
    return F.normalize(torch.tensor([[Random(t).gauss(), len(t), 1] for t in texts]), dim=-1)


def test_extend_name_bank_keeps_rows_and_appends_names(tmp_path):
    first = extend_name_bank(None, ["widget"], None, embed, embed)
    (tmp_path / "names.txt").write_text("Flange (metal); flange_plate\n\n;\nwidget\n")
    second = extend_name_bank(first, ["sprocket"], tmp_path / "names.txt", embed, embed)

    assert second.names == [*first.names, "flange", "flange plate", "sprocket"]
    assert second.canonical_names[-3:] == ["flange", "flange", "sprocket"]
    assert_close(second.queries, embed(second.names))
    assert extend_name_bank(second, ["widget"], None, None, None) is second
    with pytest.raises(InputError, match=r"missing\.txt cannot be read"):
        extend_name_bank(first, [], tmp_path / "missing.txt", embed, embed)
