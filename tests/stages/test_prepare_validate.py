import json

import pytest

from refexp import InputError
from refexp.config.data import PrepareConfig
from refexp.stages.prepare import prepare
from refexp.stages.validate import validate
from tests.data import samples


def prepare_and_validate(data, directory):
    prepare(PrepareConfig(data=data), output_directory=directory / "dataset")
    validate(dataset=directory / "dataset", output_directory=directory / "checks")
    return json.loads((directory / "checks/metrics.json").read_text())


def test_the_built_in_scenes_pass(tmp_path):
    (tmp_path / "scenes.yaml").write_text("{train: 4, val: 2, test: 2}")
    metrics = prepare_and_validate(tmp_path / "scenes.yaml", tmp_path)
    assert (metrics["phrases"], metrics["errors"], metrics["warnings"]) == (8 * 16, 0, 0)


def test_classes_without_phrases_pass(tmp_path):
    document = samples.build_coco_document()
    for annotation in document["annotations"]:
        del annotation["phrase"]
    metrics = prepare_and_validate(
        samples.dump_json(samples.write_coco(tmp_path), document), tmp_path
    )
    assert [metrics[key] for key in ("objects", "phrases", "errors", "warnings")] == [5, 0, 0, 0]


def test_error_names_source_rows_and_files(tmp_path):
    path = samples.write_csv(tmp_path)
    path.write_text(path.read_text("utf-8").replace("10,20,60,80", "60,20,10,80"), "utf-8")
    (tmp_path / "b.png").write_bytes((tmp_path / "b.png").read_bytes()[:200])

    with pytest.raises(InputError, match=r"d\.csv, row 4: .*reversed.*\n.*row 5: b\.png cannot be"):
        prepare_and_validate(path, tmp_path)
    assert json.loads((tmp_path / "checks/metrics.json").read_text())["errors"] == 2
