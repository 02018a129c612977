"""`refexp init --upgrade`, on the files that earlier releases' `refexp init` really wrote."""

import re
import shutil
from pathlib import Path
from zipfile import ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refexp.cli import main
from refexp.config import Config
from refexp.config.loading import flatten_config, load_config
from refexp.errors import InputError
from refexp.files import hash_directory
from refexp.scaffold import project as project_module
from refexp.scaffold import upgrade
from refexp.scaffold.merging import merge_yaml
from refexp.scaffold.project import ORIGINALS_FILE, init_project, render_project_files
from refexp.scaffold.upgrade import FIRST_ORIGINALS, upgrade_project
from refexp.scaffold.yaml_text import dump_yaml, parse_yaml
from tests.drivers.project import Project

SECOND_ORIGINALS = Path(__file__).with_name("second-release-project.zip")
for_each_release = pytest.mark.parametrize(
    "old_project", [FIRST_ORIGINALS, SECOND_ORIGINALS], ids=["first", "second"], indirect=True
)


@pytest.fixture
def old_project(tmp_path, request):
    originals, directory = getattr(request, "param", FIRST_ORIGINALS), tmp_path / "project"
    with ZipFile(originals) as archive:
        archive.extractall(directory)
    if originals != FIRST_ORIGINALS:  # the first release kept no archive in its projects
        shutil.copyfile(originals, directory / ORIGINALS_FILE)
    return directory


def replace_text(path, before, after):
    assert before in path.read_text()
    path.write_text(path.read_text().replace(before, after, 1))


@for_each_release
def test_parameter_files_of_earlier_releases_load(old_project):
    for path in (old_project / "params.yaml", *old_project.glob("presets/*.yaml")):
        expected = flatten_config(parse_yaml(path.read_text())).get("joint.width")
        assert load_config(path).joint.width == (expected or Config().joint.width)


@for_each_release
def test_unedited_project_upgrades_to_new_project(old_project, tmp_path):
    init_project(tmp_path / "new")
    (tmp_path / "new/.git").rename(tmp_path / "git")

    assert upgrade_project(old_project).manual_steps == []
    assert hash_directory(old_project) == hash_directory(tmp_path / "new")
    assert (old_project / "constraints.txt").is_file()


@for_each_release
def test_edits_survive_and_the_project_runs(old_project):
    replace_text(old_project / "params.yaml", "data: scenes.yaml", "data: few.yaml")
    (min_count,) = re.findall(r"  min_count: \w+", (old_project / "params.yaml").read_text())
    replace_text(old_project / "params.yaml", min_count, "  # our words are rare\n  min_count: 1")
    replace_text(
        old_project / "dvc.yaml", "${prepare.data}\n", "${prepare.data}\n      - presets  # ours\n"
    )
    replace_text(old_project / "dvc.yaml", "stages:\n", "stages:\n  mine:\n    cmd: echo mine\n")
    replace_text(old_project / "pipelines/cluster.yaml", "retries: 2", "retries: 5")
    replace_text(
        old_project / "k8s/base/endpoint/deployment.yaml", "Threshold: 120", "Threshold: 240"
    )
    replace_text(
        old_project / "pipelines/training.py",
        "    return pipeline\n",
        "    return pipeline  # ours\n",
    )
    handler = old_project / "model_handlers/generation.py"
    handler.write_text(f"# ours\n{handler.read_text()}")
    (old_project / "few.yaml").write_text("{train: 2, val: 1, test: 1}")
    project = Project(old_project)
    project.run("git", "init")

    assert "up to date" in project.run("python", "-m", "refexp", "init", ".", "--upgrade")

    params = (old_project / "params.yaml").read_text()
    changed = ["prepare.data=few.yaml", "vocabulary.min_count=1"]
    shipped = parse_yaml(render_project_files()["params.yaml"].decode())
    assert flatten_config(parse_yaml(params)).keys() == flatten_config(shipped).keys()
    assert load_config(old_project / "params.yaml") == load_config(None, changed)
    assert "# our words are rare" in params
    stages = parse_yaml((old_project / "dvc.yaml").read_text())["stages"]
    assert stages.keys() == {
        "mine",
        *parse_yaml(render_project_files()["dvc.yaml"].decode())["stages"],
    }
    assert "presets" in stages["prepare"]["deps"]
    for name, expected_text in [
        ("dvc.yaml", "# ours"),
        ("pipelines/cluster.yaml", "retries: 5"),
        ("k8s/base/endpoint/deployment.yaml", "Threshold: 240"),
        ("pipelines/training.py", "# ours"),
        ("model_handlers/generation.py", "# ours"),
    ]:
        assert expected_text in (old_project / name).read_text()
    assert project.repro("prepare") == ["code", "prepare"]
    project.run("python", "-m", "pipelines", "compile")
    assert upgrade_project(old_project) == upgrade.UpgradeReport()


def test_a_conflict_leaves_the_users_file_and_is_reported(old_project):
    replace_text(
        old_project / "pipelines/training.py", "light(data.validate(", "heavy(data.validate("
    )
    replace_text(old_project / "components/training.py", "fit something", "fit our things")
    before = {path: path.read_bytes() for path in old_project.glob("*/training.py")}

    manual_steps = "\n".join(upgrade_project(old_project).manual_steps)

    assert {path: path.read_bytes() for path in before} == before
    assert (
        "pipelines/training.py.new" in manual_steps
        and "components/training.py is no longer" in manual_steps
    )
    assert "<<<<<<< yours" in (old_project / "pipelines/training.py.new").read_text()


def test_a_later_release_is_merged_against_what_this_one_wrote(tmp_path, monkeypatch):
    init_project(tmp_path)
    replace_text(tmp_path / "params.yaml", "split_seed: 0", "split_seed: 4  # lucky")
    files = render_project_files()
    later = files["params.yaml"].replace(b"split_seed: 0", b"split_seed: 1")
    later = later.replace(b"test_fraction: 0.15", b"test_fraction: 0.2")
    later += b"\nnovel:\n  width: 8  # of its layers\n"
    monkeypatch.setattr(upgrade, "render_project_files", lambda: files | {"params.yaml": later})

    report = upgrade_project(tmp_path)

    text = (tmp_path / "params.yaml").read_text()
    assert "split_seed: 4  # lucky" in text and "width: 8  # of its layers" in text
    assert parse_yaml(text).keys() == {*Config.model_fields, "novel"}
    assert "  prepare.test_fraction follows its default from 0.15 to 0.2" in report.changes


def test_invalid_yaml_or_non_project_changes_nothing(old_project, tmp_path):
    with pytest.raises(InputError, match="not a project"):
        upgrade_project(tmp_path)
    replace_text(old_project / "dvc.yaml", "stages:", "stages: [")
    before = hash_directory(old_project)
    with pytest.raises(InputError, match=r"dvc\.yaml is not YAML"):
        upgrade_project(old_project)
    assert hash_directory(old_project) == before


SETTINGS = st.dictionaries(st.sampled_from("abcd"), st.integers(0, 2), min_size=1)


@given(SETTINGS, SETTINGS, SETTINGS)
def test_each_key_takes_the_users_edit_or_else_the_new_value(original, edited, new):
    texts = [dump_yaml(values).encode() for values in (original, edited, new)]
    texts[1] = texts[1].replace(b"\n", b"  # mine\n", 1)

    merged = merge_yaml(*texts, lists_are_sets=False).decode()

    assert "# mine" in merged
    for key in "abcd":
        expected_source = new if edited.get(key) == original.get(key) else edited
        assert (parse_yaml(merged) or {}).get(key) == expected_source.get(key)


def test_conflicting_pin_is_kept_and_reported_while_other_pins_upgrade(tmp_path, monkeypatch):
    files = render_project_files()
    old_files = files | {"constraints.txt": b"numpy==1.0\nPillow==1.0\nobsolete==1.0\ntorch==1.0\n"}
    monkeypatch.setattr(project_module, "render_project_files", lambda: old_files)
    init_project(tmp_path)
    replace_text(tmp_path / "constraints.txt", "Pillow==1.0", "Pillow==1.1\n# ours\nmine<2")

    (manual_step,) = upgrade_project(tmp_path).manual_steps

    assert "keeps your Pillow==1.1 (tested: pillow==" in manual_step
    new_pins = files["constraints.txt"].decode().splitlines()
    expected = {pin for pin in new_pins if not pin.startswith("pillow==")}
    actual = set((tmp_path / "constraints.txt").read_text().splitlines())
    assert actual == expected | {"Pillow==1.1", "# ours", "mine<2"}


def test_older_python_version_is_a_conflict_with_exit_status_2(old_project, capsys):
    (old_project / ".python-version").write_text("3.11\n")
    with pytest.raises(SystemExit, match="2"):
        main(["init", str(old_project), "--upgrade"])
    output = capsys.readouterr().out
    assert ".python-version.new" in output and "up to date" not in output


def test_imports_of_moved_names_in_user_files_are_reported(tmp_path):
    init_project(tmp_path)
    lines = [
        "import refexp.serving.budget, not_installed",
        "from refexp.config.base import BaseConfig, Section",
        "from refexp.stages import registry",
    ]
    for directory in ("my_handlers", ".venv"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "handler.py").write_text("\n".join(lines))

    assert upgrade_project(tmp_path).manual_steps == [
        "my_handlers/handler.py imports refexp.serving.budget, refexp.config.base.Section, "
        "which this release has moved or removed"
    ]
