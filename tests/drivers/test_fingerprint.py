import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from refexp import fingerprint
from refexp.config import Config
from refexp.files import hash_directory
from refexp.fingerprint import compute_fingerprint, list_code_files
from refexp.project_files import PACKAGE_DIRECTORY
from refexp.stages.registry import STAGES, STAGES_BY_NAME

# Prints the files that importing each module really loads, excluding packages.
LIST_LOADED_FILES_SCRIPT = """
import importlib, json, sys
loaded = {}
for module in sys.argv[1:]:
    for name in [name for name in sys.modules if name.startswith("refexp")]:
        del sys.modules[name]
    importlib.import_module("refexp.config")
    before = set(sys.modules)
    importlib.import_module(module)
    own = [m for n, m in sys.modules.items() if n.startswith("refexp.") and n not in before]
    loaded[module] = [m.__file__ for m in own if not hasattr(m, "__path__")]
print(json.dumps(loaded))
"""


def test_code_files_include_every_imported_module():
    modules = {stage.module for stage in STAGES}
    output = subprocess.check_output([sys.executable, "-c", LIST_LOADED_FILES_SCRIPT, *modules])
    for module, files in json.loads(output).items():
        assert files and set(map(Path, files)) <= list_code_files(module), module


def test_code_files_include_templates_of_imported_packages():
    template = PACKAGE_DIRECTORY / "evaluation/templates/report.html"
    assert template in list_code_files(STAGES_BY_NAME["evaluate"].module)
    assert template not in list_code_files(STAGES_BY_NAME["joint"].module)


def test_fingerprint_depends_on_module_argument_and_not_on_caller(tmp_path):
    (tmp_path / "weights").write_text("some")
    module, config = STAGES_BY_NAME["joint"].module, Config().joint
    other_module = STAGES_BY_NAME["features"].module
    call = partial(compute_fingerprint, config, tmp_path, module=module)

    key = eval("call()", {"__name__": other_module, "call": call})

    assert key == compute_fingerprint(config, hash_directory(tmp_path), module=module)
    assert key != compute_fingerprint(config, tmp_path, module=other_module)


@pytest.mark.parametrize(
    ("library", "suffix", "expected_stages"),
    [
        ("great-expectations", ".1", {"validate"}),
        ("torch", ".1", {"joint"}),
        ("pillow", ".1", {"validate", "joint"}),
        ("torch", "+cpu", set()),
        ("rich", ".1", set()),
    ],
)
def test_library_upgrade_changes_digest_of_stages_that_import_it(
    monkeypatch, library, suffix, expected_stages
):
    def compute_digests(versions):
        monkeypatch.setattr(fingerprint, "version", lambda name: versions.get(name, "1.0"))
        return {
            name: fingerprint.compute_code_digest.__wrapped__(STAGES_BY_NAME[name].module)
            for name in ("validate", "joint")
        }

    before, after = compute_digests({}), compute_digests({library: f"1.0{suffix}"})

    assert {name for name in before if before[name] != after[name]} == expected_stages


def test_transitive_source_edit_changes_code_digest(new_checkout):
    project = new_checkout()
    script = (
        "from refexp.fingerprint import *; print(compute_code_digest('refexp.stages.trainers'))"
    )
    before = project.run("python", "-c", script)
    for path in (project.directory / "src/refexp/modeling/speaker_listener").glob("*.py"):
        path.write_text(path.read_text() + "\n")
    assert project.run("python", "-c", script) != before
