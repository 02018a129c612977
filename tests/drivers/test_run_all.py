import re
import shutil

import pytest

from refexp import fingerprint
from refexp.config import Config
from refexp.errors import InputError
from refexp.files import hash_directory
from refexp.stages import run
from refexp.stages.registry import get_stages_through

ALL_STAGES = [stage.name for stage in get_stages_through("gate")]
UNCACHED_STAGES = ["prepare", "start", "gate"]


def test_run_all_matches_dvc_repro_and_skips_on_rerun(
    reproduced, quick_params, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(reproduced.directory / "scenes.yaml", tmp_path)
    config, root = Config.model_validate(quick_params), tmp_path / "out"

    run.run_all(config, root)
    assert hash_directory(root / "bundle") == hash_directory(
        reproduced.directory / "artifacts/bundle"
    )

    capsys.readouterr()
    run.run_all(config, root)
    assert (
        re.findall(r"^\[\d+/\d+\] (\w+)$", capsys.readouterr().err, re.MULTILINE) == UNCACHED_STAGES
    )


@pytest.fixture
def run_stub_stages(tmp_path, monkeypatch):
    """Runs `run_all` on stub stages that record their inputs. Returns the executed stages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(run.gc, "collect", lambda: 0)  # slow, with the other tests' models loaded
    (tmp_path / "scenes.yaml").write_text("first")

    def run_stub_stages(params=None, killed_in=None):
        executed_stages = []

        def run_stage(stage, config, root):
            executed_stages.append(stage.name)
            inputs = [hash_directory(root / name) for name in stage.inputs]
            inputs.append(str(getattr(config, stage.name, "")))
            if stage.name == "prepare":
                inputs.append(config.prepare.data.read_text())
            (root / stage.output).mkdir(exist_ok=True)
            (root / stage.output / "result").write_text(str(inputs))
            if stage.name == killed_in:
                raise KeyboardInterrupt

        monkeypatch.setattr(run, "_call_stage", run_stage)
        run.run_all(Config.model_validate(params or {}), tmp_path / "out")
        return executed_stages

    return run_stub_stages


def test_an_edited_list_of_names_reruns_the_stage_that_reads_it(run_stub_stages, tmp_path):
    params = {"classes": {"names": "names.txt"}}
    (tmp_path / "names.txt").write_text("teapot")
    run_stub_stages(params)
    assert run_stub_stages(params) == UNCACHED_STAGES

    (tmp_path / "names.txt").write_text("teapot\nkettle")
    assert "classes" in run_stub_stages(params)


def test_config_change_reruns_stage_and_downstream(run_stub_stages):
    assert run_stub_stages() == ALL_STAGES
    assert run_stub_stages({"mil": {"seed": 1}}) == [
        "prepare",
        "start",
        "mil",
        "bundle",
        "evaluate",
        "gate",
    ]


def test_changed_data_or_code_reruns_everything(run_stub_stages, tmp_path, monkeypatch):
    run_stub_stages()
    (tmp_path / "scenes.yaml").write_text("second")
    assert run_stub_stages() == ALL_STAGES
    monkeypatch.setattr(fingerprint, "compute_code_digest", lambda module: "upgraded")
    assert run_stub_stages() == ALL_STAGES


def test_changed_backbone_directory_reruns_features(run_stub_stages, tmp_path):
    (tmp_path / "backbone").mkdir()
    params = {"features": {"backbone": {"name": "backbone"}}}
    run_stub_stages(params)
    (tmp_path / "backbone/model.safetensors").write_text("new weights")
    assert "features" in run_stub_stages(params)


def test_a_killed_run_resumes_at_the_stage_it_was_in(run_stub_stages):
    with pytest.raises(KeyboardInterrupt):
        run_stub_stages(killed_in="joint")
    assert run_stub_stages() == ["prepare", "start", *ALL_STAGES[ALL_STAGES.index("joint") :]]


def test_corrupt_output_is_rebuilt(run_stub_stages, tmp_path):
    run_stub_stages()
    (tmp_path / "out/reward/result").write_text("damaged")
    assert run_stub_stages() == ["prepare", "start", "reward", "gate"]


def test_unrelated_directory_is_not_overwritten(run_stub_stages, tmp_path):
    (tmp_path / "out/features").mkdir(parents=True)
    (tmp_path / "out/features/metrics.json").write_text("mine")
    before = hash_directory(tmp_path / "out")

    with pytest.raises(InputError, match="features was not written by"):
        run_stub_stages()
    assert hash_directory(tmp_path / "out") == before
