"""A temporary project directory, with helpers that run commands in it."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from refexp.config import Config
from refexp.project_files import PACKAGE_DIRECTORY


@dataclass(frozen=True)
class Project:
    directory: Path

    def run(self, *command, expect_failure=False):
        """Run `command`, check its exit code, and return its stdout and stderr."""
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": f"{self.directory / 'src'}{os.pathsep}{PACKAGE_DIRECTORY.parent}",
            "DVC_SITE_CACHE_DIR": str(self.directory.parent / "dvc-site"),
        }
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.directory,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert bool(result.returncode) == expect_failure, result.stdout[-6000:]
        return result.stdout

    def repro(self, *arguments):
        """Run `dvc repro`, and return the names of the stages that it executed."""
        return re.findall(r"Running stage '(\w+)'", self.run("dvc", "repro", *arguments))

    def commit(self):
        self.run("git", "add", "--all")
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        self.run("git", *identity, "-c", "commit.gpgsign=false", "commit", "--message", "Test")

    def write_params(self, params):
        values = Config.model_validate(params).model_dump(mode="json")
        YAML().dump(values, self.directory / "params.yaml")

    def edit_yaml(self, name, mutate):
        values = YAML().load(self.directory / name)
        mutate(values)
        YAML().dump(values, self.directory / name)
