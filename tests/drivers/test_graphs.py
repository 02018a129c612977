"""dvc.yaml, components/, the Kubeflow pipeline and params.yaml follow from the stage table."""

import shutil

import pytest
from ruamel.yaml import YAML

from pipelines.training import build_pipeline
from refexp.config.loading import load_config
from refexp.kubeflow.commands import load_cluster_config
from refexp.project_files import get_project_root
from refexp.scaffold.generate import generate_files
from refexp.scaffold.yaml_text import parse_yaml
from refexp.stages.registry import STAGES, STAGES_BY_OUTPUT
from tests.drivers.compiled import get_tasks
from tests.drivers.project import Project

ROOT = get_project_root()
# Tasks that only Kubeflow needs, each with the stage whose output it forwards.
FORWARDING_TASKS = {
    "publish-dataset": "prepare",
    "publish-start": "start",
    "merge-features": "features",
}


def test_the_generated_files_are_current():
    for name, text in generate_files(ROOT).items():
        normalize = (
            parse_yaml if name == "dvc.yaml" else str
        )  # users add to it, in a layout of their own
        assert normalize((ROOT / name).read_text()) == normalize(text), (
            f"{name}: run `make generate`"
        )


def test_generate_preserves_documented_user_edits(tmp_path):
    project = Project(tmp_path)
    for name in ("dvc.yaml", "params.yaml"):
        shutil.copy(ROOT / name, tmp_path)
    project.edit_yaml("dvc.yaml", lambda d: d["stages"]["prepare"]["deps"].append("data/images"))
    project.edit_yaml("dvc.yaml", lambda d: d["stages"].update(mine={"cmd": "true"}))
    project.edit_yaml("params.yaml", lambda p: p["prepare"].update(data="data/labels.csv"))

    files = generate_files(tmp_path)

    assert parse_yaml(files["dvc.yaml"]) == parse_yaml((tmp_path / "dvc.yaml").read_text())
    assert files["params.yaml"] == (tmp_path / "params.yaml").read_text()


def test_new_stage_needs_only_function_config_and_registry_entry(new_checkout):
    project = new_checkout()
    source = project.directory / "src/refexp"
    (source / "stages/greet.py").write_text(
        "def greet(config, *, start, output_directory):\n"
        "    (output_directory / 'metrics.json').write_text(str(config.seed))\n"
    )
    with (source / "config/__init__.py").open("a") as file:
        file.write("    greet: RewardConfig = RewardConfig(seed=7)\n")
    row = 'Stage("greet", "Greet.", "greet:greet", "greeting", ("start",)),'
    registry_path = source / "stages/registry.py"
    registry_path.write_text(
        registry_path.read_text().replace('Stage(\n        "gate"', f'{row} Stage("gate"')
    )

    project.run("python", "-m", "refexp.scaffold.generate")

    assert project.repro("greet") == ["code", "start", "greet"]
    assert (project.directory / "artifacts/greeting/metrics.json").read_text() == "7"
    project.run("python", "-m", "pipelines", "compile")
    root = next(YAML(typ="safe").load_all(project.directory / "pipeline.yaml"))["root"]
    assert "publish-start" in root["dag"]["tasks"]["greet"]["dependentTasks"]
    assert '"seed":7' in root["inputDefinitions"]["parameters"]["greet"]["defaultValue"]


@pytest.fixture(scope="module")
def tasks():
    config = load_config(ROOT / "params.yaml")
    return get_tasks(build_pipeline(config, load_cluster_config(ROOT / "pipelines/cluster.yaml")))


def test_kubeflow_graph_matches_stage_registry(tasks):
    assert set(tasks) == {stage.name for stage in STAGES} | {
        *FORWARDING_TASKS,
        "fingerprints",
        "reject",
    }
    for helper, stage in FORWARDING_TASKS.items():
        assert stage in tasks[helper].sources.values()

    for stage in STAGES:
        task, after = tasks[stage.name], {STAGES_BY_OUTPUT[name].name for name in stage.after}
        input_stages = {
            name: FORWARDING_TASKS.get(source, source) for name, source in task.sources.items()
        }
        assert input_stages.pop("fingerprint", None) == "fingerprints" or not task.cached
        assert input_stages == {name: STAGES_BY_OUTPUT[name].name for name in stage.inputs}
        # A task inside a condition also waits for whatever that condition does.
        assert task.waits_for >= after
        if not task.conditions:
            assert task.waits_for <= {*task.sources.values(), *after}
        assert task.settings == (stage.name if stage.has_config else None)
        assert task.cached != stage.has_external_inputs
