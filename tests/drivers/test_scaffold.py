import tomllib

import pytest
from ruamel.yaml import YAML

from refexp.errors import InputError
from refexp.files import hash_directory
from refexp.project_files import VERSION_FILE, get_project_root
from refexp.scaffold.project import TEMPLATE_PATHS, init_project
from tests.drivers.project import Project


def test_wheel_includes_template_paths():
    settings = tomllib.loads((get_project_root() / "pyproject.toml").read_text())
    included = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert included == {name: f"refexp/project/{name}" for name in TEMPLATE_PATHS}


def test_a_new_project_runs_and_depends_on_the_installed_version(tmp_path):
    project = Project(tmp_path / "new" / "project")
    init_project(project.directory)
    (project.directory / "scenes.yaml").write_text("{train: 2, val: 1, test: 1}")

    for stage in YAML().load(project.directory / "dvc.yaml")["stages"].values():
        assert not any(path.startswith("src/") for path in stage["deps"])
    assert project.repro("prepare") == ["code", "prepare"]
    project.run("python", "-m", "pipelines", "compile")
    untracked = project.run("git", "status", "--porcelain")
    assert "dvc.lock" in untracked
    assert "artifacts" not in untracked and "pipeline.yaml" not in untracked

    (project.directory / VERSION_FILE).write_text("0.0.1")
    assert "is for refexp 0.0.1" in project.run("dvc", "repro", "prepare", expect_failure=True)


def test_conflicting_file_writes_nothing(tmp_path):
    (tmp_path / "params.yaml").write_text("mine")
    before = hash_directory(tmp_path)

    with pytest.raises(InputError, match=r"its own params\.yaml"):
        init_project(tmp_path)
    assert hash_directory(tmp_path) == before


def test_an_existing_repository_keeps_its_files(tmp_path):
    Project(tmp_path).run("git", "init")
    directory = tmp_path / "inside"
    directory.mkdir()
    (directory / "README.md").write_text("mine")
    (directory / ".gitignore").write_text("*.log")

    init_project(directory)
    after_first = hash_directory(directory)
    init_project(directory)

    assert hash_directory(directory) == after_first
    assert (directory / "README.md").read_text() == "mine"
    assert (directory / ".gitignore").read_text().splitlines()[:2] == ["*.log", "/artifacts/"]
    assert not (directory / ".git").exists()
