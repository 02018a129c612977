from dataclasses import replace

import pytest
import torch

from refexp.config import Config
from refexp.data.dataset import Dataset, open_dataset, write_dataset
from refexp.modeling.extraction.extractor import Extractor
from refexp.modeling.extraction.store import FeatureStore, TensorStore
from refexp.stages.features import extract_features
from refexp.stages.shared_features import extract_shared_features


@pytest.mark.parametrize(("boxes_changed", "expected_count"), [(False, 2), (True, 3)])
def test_a_second_dataset_extracts_only_what_is_new(
    tiny_run, tiny_params, tmp_path, monkeypatch, boxes_changed, expected_count
):
    config = Config.model_validate(tiny_params).features
    records = open_dataset(tiny_run / "dataset").records[:6]
    # Other names and another order, as RefCOCO and RefCOCOg have for one photograph.
    others = [replace(record, id=f"other {record.id}") for record in records[:1:-1]]
    if boxes_changed:  # a crop backbone's features depend on the boxes
        others[-1] = replace(others[-1], regions=others[-1].regions[::-1])
    write_dataset(Dataset(records[:4]), tmp_path / "first")
    write_dataset(Dataset(others), tmp_path / "second")
    paths = {"dataset": tmp_path / "second", "work_directory": tmp_path / "work"}
    extract_features(config, output_directory=tmp_path / "alone", **paths)
    extracted_images, original_call = [], Extractor.__call__
    monkeypatch.setattr(
        Extractor, "__call__", lambda *a: extracted_images.extend(a[1]) or original_call(*a)
    )

    for name in ("first", "second", "second"):
        paths["dataset"] = tmp_path / name
        extract_shared_features(
            config, shared=tmp_path / "shared", output_directory=tmp_path / "out", **paths
        )

    assert len(extracted_images) == 4 + expected_count
    assert FeatureStore(tmp_path / "out").spec == FeatureStore(tmp_path / "alone").spec
    assert len({(tmp_path / name / "metrics.json").read_text() for name in ("out", "alone")}) == 1
    shared, alone = TensorStore(tmp_path / "out"), TensorStore(tmp_path / "alone")
    for record in others:
        torch.testing.assert_close(shared[record.id], alone[record.id])
