"""The category probe's folds."""

import copy
from dataclasses import replace

import torch

from refexp.data.dataset import open_dataset
from refexp.modeling.extraction.store import FeatureStore
from refexp.modeling.regions.network import RegionModel
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.training.probe import FOLDS, fit_probes


def test_probe_for_an_image_excludes_its_labels(tiny_run, tiny_model):
    model = RegionModel.open(tiny_run / "bundle", Vocabulary.open(tiny_run / "bundle"))
    records = open_dataset(tiny_run / "dataset").split("train")[: 2 * FOLDS]
    mislabeled = tuple(replace(region, category="circle") for region in records[0].regions)
    inputs = tiny_model.extractor.backbone, FeatureStore(tiny_run / "features")

    true, false = (
        fit_probes(copy.deepcopy(model), *inputs, [first, *records[1:]])
        for first in (records[0], replace(records[0], regions=mislabeled))
    )

    unchanged = [torch.equal(true[r.id].weight, false[r.id].weight) for r in records]
    assert unchanged == [number % FOLDS == 0 for number in range(len(records))]
