"""A new source of candidates needs its class and its row, and nothing else."""

import shutil

import pytest
import torch

import refexp
from refexp.config import Config
from refexp.data.dataset import open_dataset
from refexp.modeling.detectors.sources import SOURCES
from refexp.stages.registry import STAGES_BY_NAME
from refexp.stages.run import run_stage
from refexp.structures.candidates import Candidates
from refexp.training.examples import Examples


class Thirds:
    """The nine cells of a grid, of which the first four are prominent."""

    name = "thirds"

    def __init__(self, trained):
        corners = torch.cartesian_prod(torch.arange(3), torch.arange(3)) / 3
        self.cells = torch.cat([corners, corners + 1 / 3], dim=1)

    @staticmethod
    def pretrained(spec):
        return {}

    def available(self, features):
        return True

    def propose(self, features):
        boxes = features.denormalize_boxes(self.cells)
        return Candidates(boxes, torch.full((9,), 0.9), (None,) * 9, self.name, prominent=4)


@pytest.fixture(scope="module")
def run(tiny_run, tiny_params, tmp_path_factory):
    root = shutil.copytree(tiny_run, tmp_path_factory.mktemp("thirds") / "run", symlinks=True)
    config = Config.model_validate(tiny_params | {"proposals": {"width": 8, "steps": 1}})
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SOURCES, Thirds.name, Thirds)
        for stage in ("proposals", "bundle"):
            run_stage(STAGES_BY_NAME[stage], config, root)
        yield root


def test_prominent_boxes_are_stored_for_training(run):
    examples = Examples(run / "dataset", run / "vocabulary", run / "candidates")
    assert "thirds" in examples.proposed
    assert examples.get(examples.train[0], "thirds").regions.count == 4


def test_non_prominent_boxes_are_scored_only_on_request(run):
    image = open_dataset(run / "dataset").split("test")[0].image
    scene = refexp.load(run / "bundle", candidates="thirds").encode(image)

    assert len(scene.boxes) == 9 and scene.objects == [0, 1, 2, 3]
    assert {candidate.index for candidate in scene.find("circle").ranking} == {0, 1, 2, 3}
    assert {candidate.index for candidate in scene.find("circle", [1, 8]).ranking} == {1, 8}
    assert [(d.index, d.box) for d in scene.describe([7])] == [(7, scene.boxes[7])]
    assert scene.heat_map("circle", context=6).context == scene.boxes[6]
    scored = scene.compute_module_scores(["circle"])["ensemble"][0].isfinite()
    assert scored.tolist() == [True] * 4 + [False] * 5
