"""Second runs, full disks and misplaced models, with real processes and a real file system."""

import json
import shutil
import subprocess
import sys

import pytest

from refexp.config import Config
from refexp.errors import InputError
from refexp.files import hash_directory
from refexp.stages.registry import STAGES_BY_NAME
from refexp.stages.run import run_all, run_stage

# `refexp`, with each stage replaced by one that prints "started" and blocks.
BLOCKING_CLI_SCRIPT = """
import sys
from refexp.cli import main
from refexp.stages import run
block = lambda *_, **__: (print("started", flush=True), sys.stdin.read())
run.resolve_stage_function = lambda stage: block
main(sys.argv[1:])
"""
TRAIN = ("train", "scenes.yaml", "--out", "run")


def build_stage_arguments(name):
    return "stage", name, "--root", "run"


@pytest.fixture
def start_command(tmp_path):
    """Starts a command. Returns its process, and whether it reached its stage."""
    for name in ("scenes.yaml", "params.yaml"):
        (tmp_path / name).touch()
    processes = []

    def start_command(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-c", BLOCKING_CLI_SCRIPT, *arguments]
        processes.append(process := subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return process, process.stdout.readline() == "started\n"

    yield start_command
    for process in processes:
        with process:
            process.kill()


def assert_locked_out(started):
    process, has_started = started
    assert not has_started and process.wait() == 2
    assert "another refexp is working on run" in process.stderr.read()


def test_concurrent_run_fails_and_killed_run_releases_lock(start_command):
    first, has_started = start_command(*TRAIN)
    assert has_started
    assert_locked_out(start_command(*TRAIN))
    assert_locked_out(start_command(*build_stage_arguments("start")))

    first.kill()
    first.wait()
    assert start_command(*TRAIN)[1]


def test_stages_run_concurrently_unless_directories_conflict(start_command, tmp_path):
    for name in {*STAGES_BY_NAME["reward"].inputs, *STAGES_BY_NAME["mil"].inputs}:
        (tmp_path / "run" / name / "result").mkdir(parents=True)

    assert start_command(*build_stage_arguments("reward"))[1]
    assert_locked_out(start_command(*build_stage_arguments("reward")))
    assert_locked_out(start_command(*build_stage_arguments("prepare")))
    assert start_command(*build_stage_arguments("mil"))[1]


@pytest.mark.parametrize("relative_path", ["bundle", "start/bundle"])
def test_start_model_in_output_directory_is_not_overwritten(tiny_run, tmp_path, relative_path):
    model = shutil.copytree(tiny_run / "bundle", tmp_path / "run" / relative_path)
    (tmp_path / "link").symlink_to(model)
    config = Config.model_validate({"start": {"model": str(tmp_path / "link")}})

    with pytest.raises(InputError, match=r"start\.model lies in"):
        run_all(config, tmp_path / "run")
    with pytest.raises(InputError, match=r"start\.model lies in"):
        run_stage(STAGES_BY_NAME["start"], config, tmp_path / "run")
    assert hash_directory(model) == hash_directory(tiny_run / "bundle")


# Runs `refexp train` once for each library, with a first stage that writes a megabyte with it.
FILL_DISK_SCRIPT = """
import json, shutil, sys, contextlib, io
import pandas, safetensors.torch, torch
from refexp.cli import main
from refexp.files import write_atomically
from refexp.stages import run

noise = torch.rand(250_000)
writers = {
    "torch": lambda path: torch.save(noise, path),
    "safetensors": lambda path: safetensors.torch.save_file({"noise": noise}, path),
    "pyarrow": lambda path: pandas.DataFrame({"noise": noise.numpy()}).to_parquet(path),
    "shutil": lambda path: shutil.copytree(torch.__path__[0] + "/nn", path.with_name("tree")),
    "a bug": lambda path: torch.ones(2) @ torch.ones(3),
}
results = {}
for name, write in writers.items():
    def fill_disk(config, output_directory):
        with write_atomically(output_directory / "file") as partial:
            write(partial)
    run.resolve_stage_function = lambda stage: fill_disk
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        try:
            main(["train", ".", "--out", "disk/run"])
        except SystemExit as error:
            results[name] = error.code, stderr.getvalue()
    shutil.rmtree("disk/run")
print(json.dumps(results))
"""


def test_full_disk_and_crash_have_distinct_exit_codes(tmp_path):
    (tmp_path / "disk").mkdir()
    # In a namespace of its own, so that the mount ends with the process.
    mount = 'mount -t tmpfs -o size=256k tmpfs disk && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if not shutil.which("unshare") or subprocess.call([*on_small_disk, "true"], cwd=tmp_path):
        pytest.skip("cannot mount a tmpfs here")

    command = [*on_small_disk, sys.executable, "-c", FILL_DISK_SCRIPT]
    results = json.loads(subprocess.check_output(command, cwd=tmp_path))

    status, stderr = results.pop("a bug")
    assert status == 3 and "Traceback" in stderr
    assert len(results) == 4
    for library, (status, stderr) in results.items():
        assert status == 2 and "the disk is full" in stderr and "Traceback" not in stderr, library
