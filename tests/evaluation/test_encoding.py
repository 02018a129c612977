"""When evaluation reuses stored features, and when it extracts them from pixels."""

from dataclasses import replace

import pytest
import torch

from refexp.config.vision import Pretrained
from refexp.data.dataset import open_dataset
from refexp.evaluation.encoding import iter_scenes
from refexp.inference.model import Model
from refexp.modeling.extraction.store import FeatureStore


@pytest.fixture
def count_extractions(tiny_run, tiny_model, monkeypatch):
    """Return a function that counts the feature extractions for one image."""
    calls, extract = [], Model.extract_features
    monkeypatch.setattr(
        Model, "extract_features", lambda *given: calls.append(1) or extract(*given)
    )
    records = open_dataset(tiny_run / "dataset").split("val")[:1]

    def count(store, model=tiny_model, sources=tiny_model.sources):
        calls.clear()
        assert [row[1] for row in iter_scenes(model, records, sources, store)] == sources
        return len(calls)

    return count


def test_sources_share_one_pass_or_the_store(count_extractions, tiny_run):
    assert count_extractions(None) == 1
    assert count_extractions(FeatureStore(tiny_run / "features")) == 0


def test_features_of_another_detector_are_not_reused(
    count_extractions, tiny_run, tiny_model, monkeypatch
):
    store, manifest = FeatureStore(tiny_run / "features"), tiny_model.bundle.manifest
    model_spec, other_spec = (
        store.spec.model_copy(update={"detector": Pretrained(name=n)}) for n in "ab"
    )
    manifest = manifest.model_copy(update={"features": model_spec})
    monkeypatch.setattr(tiny_model, "bundle", replace(tiny_model.bundle, manifest=manifest))

    assert count_extractions(store) == 0
    store.spec = other_spec
    assert count_extractions(store) == 1


@pytest.mark.parametrize(("omitted_count", "passes"), [(0, 0), (1, 1)])
def test_stored_crops_are_reused_only_if_complete(
    count_extractions, tiny_run, monkeypatch, omitted_count, passes
):
    record, read = open_dataset(tiny_run / "dataset").split("val")[0], FeatureStore.__getitem__
    crops = torch.tensor(
        [region.box for region in record.regions[omitted_count:]], dtype=torch.float32
    )
    monkeypatch.setattr(FeatureStore, "__getitem__", lambda *key: replace(read(*key), crops=crops))
    monkeypatch.setattr(Model, "can_reuse", lambda *_: False)  # as a backbone of crops answers

    assert count_extractions(FeatureStore(tiny_run / "features"), sources=["given"]) == passes
