"""A model with the open detector, the parser and the composer, from `kfp.local` to TorchServe."""

import os

import pytest

import refexp
from refexp.data.dataset import open_dataset
from refexp.files import hash_directory
from refexp.kubeflow.tasks import SCRATCH_DIRECTORY
from tests.serving.client import check_package

pytestmark = pytest.mark.skipif(
    not os.environ.get("REFEXP_TEST_SLOW"), reason="set REFEXP_TEST_SLOW; it takes minutes"
)


def test_pipeline_model_matches_python_training(
    new_checkout, quick_params, open_params, open_run, open_model
):
    project = new_checkout()
    project.write_params(open_params | {name: quick_params[name] for name in ("evaluate", "gate")})

    project.run("python", "-m", "pipelines", "run")

    (run,) = (project.directory / SCRATCH_DIRECTORY / "runs").glob("refexp-*")
    assert hash_directory(run / "bundle/out") == hash_directory(open_run / "bundle")
    assert refexp.load(run / "bundle/out").candidates == "open"
    record = open_dataset(open_run / "dataset").split("train")[0]
    phrases = [phrase.text for phrase in record.phrases]
    check_package(run / "package/out", open_model, record.image.read_bytes(), phrases)
