"""One `dvc repro` of a very small run, which the other drivers are compared with."""

import shutil

import pytest
from PIL import Image

from refexp.project_files import PACKAGE_DIRECTORY, get_project_root
from refexp.scaffold.project import TEMPLATE_PATHS
from tests.drivers.project import Project

RECIPE = "{seed: 0, train: 28, val: 4, test: 2, phrases_per_image: 4}"  # two chunks of features


@pytest.fixture(scope="session")
def quick_params(tiny_params):
    """Too short to learn anything, so the gate's minimums are 0."""
    schedule = {"width": 16, "epochs": 0.5, "min_steps": 2, "batch_images": 8}
    return tiny_params | {
        "prepare": {"data": "scenes.yaml"},
        **dict.fromkeys(("proposals", "reward", "joint", "mil"), schedule),
        "evaluate": {"generation": False, "resamples": 20, "gallery": 1, "lent_phrases": 1},
        "gate": {"min_given": 0, "min_above_chance": 0, "min_proposed": 0, "tolerance": 1},
    }


@pytest.fixture(scope="session")
def new_checkout(quick_params, tmp_path_factory):
    """Makes a copy of this repository, with the quick settings."""

    def create_checkout():
        project = Project(tmp_path_factory.mktemp("checkout") / "project")
        ignore = shutil.ignore_patterns("__pycache__", "starter")
        shutil.copytree(PACKAGE_DIRECTORY, project.directory / "src" / "refexp", ignore=ignore)
        # These runs start from scratch, so the starter's weights need not be copied.
        (project.directory / "src/refexp/starter").mkdir()
        (project.directory / "src/refexp/starter/manifest.json").touch()
        for name in (*TEMPLATE_PATHS, ".gitignore"):
            source, target = get_project_root() / name, project.directory / name
            target.parent.mkdir(exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)
        (project.directory / "scenes.yaml").write_text(RECIPE)
        project.write_params(quick_params)
        project.run("git", "init")
        return project

    return create_checkout


@pytest.fixture(scope="session")
def reproduced(new_checkout):
    """A checkout after `dvc repro`. Tests must leave it as they found it."""
    project = new_checkout()
    project.repro()
    project.commit()
    return project


@pytest.fixture
def write_table():
    """Writes a CSV dataset whose images are in a sibling directory."""

    def write_dataset(directory):
        (directory / "images").mkdir(parents=True)
        rows = ["image,phrase,x_min,y_min,x_max,y_max,split"]
        for number, split in enumerate(["train", "val", "test"]):
            Image.new("RGB", (40, 40), (number * 90, 0, 0)).save(directory / f"images/{split}.png")
            rows.append(f"{split}.png,the thing,5,5,30,30,{split}")
        (directory / "labels.csv").write_text("\n".join(rows))

    return write_dataset
