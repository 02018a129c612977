"""Shared fixtures: two tiny models, really trained, that need no download."""

import os
import re
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

import refexp
from benchmarks.stand_ins import save_random_bert, save_random_owl, save_random_siglip
from refexp.config import Config
from refexp.config.vision import Pretrained
from refexp.files import write_atomically
from refexp.language.en.lexicon import load_sections
from refexp.stages.registry import get_stages_through
from refexp.stages.run import run_stage

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

LAYERS = {"hidden_size": 32, "intermediate_size": 64}
LAYERS |= {"num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each subdirectory's tests on one xdist worker, so its session fixtures run once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.nodeid.split("::")[0].split("/")[:2][-1]))


def lock_path(path):
    """Return a lock on building `path`, since xdist workers share `tiny_directory`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.name}.lock"))


def write_recipe(path, text):
    with lock_path(path), write_atomically(path) as temporary_path:
        temporary_path.write_text(text)


@pytest.fixture(scope="session")
def real_data():
    """The directory that holds refcoco-mini."""
    if not os.environ.get("REFEXP_TEST_DATA"):
        pytest.skip("set REFEXP_TEST_DATA to the directory that holds refcoco-mini")
    return Path(os.environ["REFEXP_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny_directory(tmp_path_factory, pytestconfig):
    """Set REFEXP_TEST_CACHE to keep the tiny model between runs of pytest."""
    base = tmp_path_factory.getbasetemp()
    # An xdist worker's base directory is a child of the session's.
    session_directory = base.parent if hasattr(pytestconfig, "workerinput") else base
    return Path(os.environ.get("REFEXP_TEST_CACHE") or session_directory / "tiny")


@pytest.fixture(scope="session")
def tiny_backbone(tiny_directory):
    """A directory with a two-layer SigLIP of random weights, and a tokenizer of single letters."""
    directory = tiny_directory / "tiny-siglip"
    with lock_path(directory):
        if not directory.exists():
            save_random_siglip(directory, LAYERS, image_size=128)
    return directory


@pytest.fixture(scope="session")
def tiny_params(tiny_backbone, tiny_directory):
    """Settings, as params.yaml would hold them, for a whole run in seconds."""
    recipe = tiny_directory / "scenes.yaml"
    write_recipe(recipe, "{seed: 0, train: 48, val: 8, test: 6, phrases_per_image: 8}")
    schedule = {"width": 32, "epochs": 1, "min_steps": 10, "batch_images": 8}
    return {
        "prepare": {"data": str(recipe)},
        "start": {"model": "scratch"},
        "features": {"backbone": {"name": str(tiny_backbone)}, "open_detector": None},
        "vocabulary": {"text_tower": {"name": str(tiny_backbone)}},
        "proposals": schedule | {"min_steps": 60, "learning_rate": 0.01},
        "reward": schedule,
        "joint": schedule | {"min_steps": 80, "learning_rate": 0.01},
        "mil": schedule,
    }


@pytest.fixture(scope="session")
def train_bundle():
    """Runs the stages as far as `bundle`, unless `root` already holds one."""

    def run_stages(params, root):
        with lock_path(root):
            if not (root / "bundle" / "manifest.json").exists():
                for stage in get_stages_through("bundle"):
                    if stage.name != "validate":  # it is slow, and nothing reads what it writes
                        run_stage(stage, Config.model_validate(params), root)
        return root

    return run_stages


@pytest.fixture(scope="session")
def tiny_run(tiny_params, train_bundle, tiny_directory):
    """The root of every stage's output, through `bundle`. Tests must not modify it."""
    return train_bundle(tiny_params, tiny_directory / "run")


@pytest.fixture(scope="session")
def tiny_model(tiny_run):
    return refexp.load(tiny_run / "bundle")


@pytest.fixture(scope="session")
def tiny_owl(tiny_directory):
    """A directory with an OWL-ViT of random weights."""
    directory = tiny_directory / "tiny-owl"
    with lock_path(directory):
        if not directory.exists():
            save_random_owl(directory, LAYERS | {"num_hidden_layers": 3}, image_size=128)
    return directory


@pytest.fixture(scope="session")
def tiny_bert(tiny_directory):
    """A random BERT that knows the grammar's words."""
    directory = tiny_directory / "tiny-bert"
    with lock_path(directory):
        if not directory.exists():
            text = " ".join(entry for entries in load_sections().values() for entry in entries)
            save_random_bert(directory, LAYERS, set(re.findall("[a-z]+", text)))
    return Pretrained(name=str(directory))


@pytest.fixture(scope="session")
def open_params(tiny_params, tiny_owl, tiny_bert, tiny_directory):
    """As `tiny_params`, with the open detector, the parser and the composer."""
    recipe = tiny_directory / "few-scenes.yaml"
    write_recipe(recipe, "{seed: 0, train: 12, val: 3, test: 2, phrases_per_image: 8}")
    short_schedule = {"width": 16, "steps": 2, "batch_images": 4}
    detector = {"open_detector": {"name": str(tiny_owl)}, "open_detector_size": 96}
    parser = {"retrain": True, "encoder": tiny_bert.model_dump(), "layers": 1}
    return tiny_params | {
        "prepare": {"data": str(recipe)},
        "features": tiny_params["features"] | detector,
        "classes": short_schedule | {"steps": 40, "learning_rate": 0.02},
        "parser": parser | {"steps": 120, "batch_images": 24, "learning_rate": 0.01},
        "proposals": short_schedule | {"steps": 20, "learning_rate": 0.02},
        "composer": short_schedule | {"steps": 16, "batch_images": 1},
        "reward": short_schedule,
        "joint": short_schedule | {"steps": 16, "learning_rate": 0.02},
        "mil": short_schedule,
    }


@pytest.fixture(scope="session")
def open_run(open_params, train_bundle, tiny_directory):
    """As `tiny_run`, for the open-vocabulary model."""
    return train_bundle(open_params, tiny_directory / "open-run")


@pytest.fixture(scope="session")
def open_model(open_run):
    return refexp.load(open_run / "bundle")
