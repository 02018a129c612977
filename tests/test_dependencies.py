"""pyproject.toml, uv.lock and constraints.txt agree. `make lock` updates the last two."""

import shutil
import subprocess
import tomllib
from itertools import chain

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from refexp.project_files import get_project_root

ROOT = get_project_root()
LOCKED_VERSIONS = {
    (package["name"], package["version"])
    for package in tomllib.loads((ROOT / "uv.lock").read_text())["package"]
    if package["name"] != "refexp"
}


def test_constraints_pin_exactly_the_locked_versions():
    pins = map(Requirement, (ROOT / "constraints.txt").read_text().splitlines())
    actual = {(pin.name, str(pin.specifier)) for pin in pins}
    assert actual == {(name, f"=={version}") for name, version in LOCKED_VERSIONS}


def test_lock_satisfies_every_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for line in chain(project["dependencies"], *project["optional-dependencies"].values()):
        requirement = Requirement(line)
        versions = [v for name, v in LOCKED_VERSIONS if name == canonicalize_name(requirement.name)]
        assert any(requirement.specifier.filter(versions)), f"{line}: run `make lock`"


def test_image_build_fails_without_pinned_constraints(tmp_path):
    (tmp_path / "constraints.txt").touch()
    # Only grep is on PATH, so that the script cannot install anything if its check is broken.
    (tmp_path / "grep").symlink_to(shutil.which("grep"))
    result = subprocess.run(
        [shutil.which("sh"), ROOT / "docker/install.sh"],
        env={"PATH": str(tmp_path), "PIP_CONSTRAINT": str(tmp_path / "constraints.txt")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "constraints.txt does not pin torch" in result.stderr
