import hashlib
import json
import shutil
from contextlib import contextmanager, nullcontext

import pytest
from ruamel.yaml import YAML

from refexp.config import Config
from refexp.errors import InputError
from refexp.stages.code import write_code_digests
from refexp.stages.dvc_guard import check_dependencies
from refexp.stages.registry import STAGES, get_stages_through
from refexp.stages.untracked_inputs import hash_untracked_inputs
from tests.drivers.project import Project


@contextmanager
def restore_on_exit(path):
    before = path.read_bytes()
    try:
        yield
    finally:
        path.write_bytes(before)


def get_changed_stages(project):
    return set(json.loads(project.run("dvc", "status", "--json")))


def test_second_repro_runs_only_code_stage(reproduced):
    assert (reproduced.directory / "artifacts/package/package.json").is_file()
    assert reproduced.repro() == ["code"]  # which only hashes
    assert reproduced.run("git", "status", "--porcelain") == ""


def test_source_edit_invalidates_only_importing_stages(reproduced):
    source = reproduced.directory / "src/refexp"
    code, template = source / "stages/trainers.py", source / "evaluation/templates/report.html"
    with restore_on_exit(code), restore_on_exit(template):
        for path in (code, template):
            path.write_text(path.read_text() + "\n")
        (source / "unused.py").touch()
        assert reproduced.repro("code") == ["code"]
        changed = get_changed_stages(reproduced)
        (source / "unused.py").unlink()
    reproduced.repro("code")

    assert changed >= {"reward", "joint", "mil", "evaluate"}
    assert changed.isdisjoint({"prepare", "validate", "features", "vocabulary"})


def test_metrics_and_plots_are_readable(reproduced, tmp_path):
    (metrics,) = json.loads(reproduced.run("dvc", "metrics", "show", "--json")).values()
    assert len(metrics["data"]) == len(get_stages_through("evaluate"))
    assert all("data" in file for file in metrics["data"].values())

    plots = json.loads(reproduced.run("dvc", "plots", "show", "--json", "--out", tmp_path))
    assert "errors" not in plots
    assert len(plots["data"]) == sum(r.endswith(".csv") for s in STAGES for r in s.reports)
    for name, renderings in plots["data"].items():
        # A stage that keeps the starting model's network has no curve.
        rows = (reproduced.directory / name.rpartition("::")[2]).read_text().splitlines()[1:]
        assert sum(len(plot["content"]["data"]["values"]) for plot in renderings) == len(rows)


def test_the_pretrained_networks_are_not_copied_into_the_cache(reproduced, tiny_backbone):
    weights = (tiny_backbone / "model.safetensors").stat().st_size
    sizes = {
        name: {path.stat().st_size for path in (reproduced.directory / name).rglob("*")}
        for name in ("artifacts/package", ".dvc/cache")
    }
    assert weights in sizes["artifacts/package"]
    assert weights not in sizes[".dvc/cache"]


def test_clone_pulls_outputs_and_mil_parameter_reruns_only_downstream_stages(reproduced, tmp_path):
    clone = Project(tmp_path / "clone")
    reproduced.run("git", "clone", ".", clone.directory)
    for project in (reproduced, clone):
        project.run("dvc", "remote", "add", "--local", "--default", "store", tmp_path / "remote")
    reproduced.run("dvc", "push")
    clone.run("dvc", "pull")

    # `code` is always changed. The other two are not cached, and train nothing.
    assert get_changed_stages(clone) == {"code", "gate", "package"}
    manifest = "artifacts/bundle/manifest.json"
    assert (clone.directory / manifest).read_bytes() == (
        reproduced.directory / manifest
    ).read_bytes()

    clone.edit_yaml("params.yaml", lambda params: params["mil"].update(seed=1))
    executed_stages = clone.repro()
    assert executed_stages[:2] == ["code", "mil"] and executed_stages[-4:] == [
        "bundle",
        "evaluate",
        "gate",
        "package",
    ]
    assert "joint" not in executed_stages
    assert (clone.directory / manifest).read_bytes() != (
        reproduced.directory / manifest
    ).read_bytes()


def test_image_directory_of_table_must_be_dvc_dependency(new_checkout, write_table):
    project = new_checkout()
    write_table(project.directory / "data")
    project.edit_yaml("params.yaml", lambda p: p["prepare"].update(data="data/labels.csv"))
    output = project.run("dvc", "repro", "prepare", expect_failure=True)
    assert "Add data/images to the deps of prepare in dvc.yaml" in output

    project.edit_yaml("dvc.yaml", lambda d: d["stages"]["prepare"]["deps"].append("data/images"))
    assert project.repro("prepare") == ["code", "prepare"]
    shutil.copyfile(
        project.directory / "data/images/val.png", project.directory / "data/images/test.png"
    )
    assert "data/images" in project.run("dvc", "status", "prepare")


@pytest.mark.parametrize(("dependency", "is_rejected"), [("old", False), ("pipelines", True)])
def test_paths_in_config_must_be_dvc_dependencies(
    new_checkout, monkeypatch, dependency, is_rejected
):
    project = new_checkout()
    (project.directory / "old/bundle").mkdir(parents=True)
    (project.directory / "old/names.txt").write_text("teapot")
    settings = {
        "start": {"model": "old/bundle"},
        "classes": {"names": "old/names.txt"},
        "parser": {"retrain": True, "nouns": "old/names.txt"},
    }
    project.edit_yaml(
        "dvc.yaml", lambda d: [d["stages"][name]["deps"].append(dependency) for name in settings]
    )
    monkeypatch.chdir(project.directory)
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(project.directory.parent / "dvc-site"))

    for name in settings:
        hint = f"Add old/(bundle|names.txt) to the deps of {name}"
        with pytest.raises(InputError, match=hint) if is_rejected else nullcontext():
            check_dependencies(name, Config.model_validate(settings))


def test_changed_weights_and_linked_labels_invalidate_their_stages(
    reproduced, quick_params, tiny_backbone, write_table, tmp_path
):
    backbone = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    write_table(tmp_path / "external")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/link").symlink_to(tmp_path / "external")
    features = quick_params["features"] | {"backbone": {"name": str(backbone)}}
    params = quick_params | {"prepare": {"data": tmp_path / "data"}, "features": features}

    def compute_digests():
        write_code_digests(Config.model_validate(params), tmp_path / "code")
        return {(path.name, path.read_text()) for path in (tmp_path / "code").iterdir()}

    stages = YAML().load(reproduced.directory / "dvc.yaml")["stages"]
    for path, expected_stage in [
        (backbone / "model.safetensors", "features"),
        (tmp_path / "external/labels.csv", "prepare"),
        (tmp_path / "external/images/new.png", "prepare"),
    ]:
        before = compute_digests()
        with path.open("ab") as file:
            file.write(b"\n")
        assert {name for name, _ in compute_digests() - before} == {expected_stage}
        assert f"artifacts/code/{expected_stage}" in stages[expected_stage]["deps"]


def test_new_weights_of_unpinned_hub_model_change_digest(tmp_path, monkeypatch):
    monkeypatch.setenv("REFEXP_MODELS", str(tmp_path))
    (tmp_path / "network").mkdir()
    (tmp_path / "network/config.json").write_text("{}")
    config = Config.model_validate({"features": {"backbone": {"name": "example/network"}}})
    digests = []
    for weights in (b"first", b"second"):
        (tmp_path / "network/model.safetensors").write_bytes(weights)
        digests += hash_untracked_inputs(config.features)
    assert digests == [hashlib.sha256(weights).hexdigest() for weights in (b"first", b"second")]
