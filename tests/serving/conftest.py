import os

import pytest

from refexp.serving.api_key import API_KEY_VARIABLE
from refexp.serving.background import run_server


@pytest.fixture(scope="session")
def server(tiny_run):
    """The real TorchServe, as `refexp serve --model BUNDLE` starts it."""
    environment = {name: value for name, value in os.environ.items() if name != API_KEY_VARIABLE}
    with run_server("--model", str(tiny_run / "bundle"), environment=environment) as started:
        yield started


@pytest.fixture(scope="session")
def photo_paths(tiny_run):
    return sorted((tiny_run / "dataset" / "images").iterdir())


@pytest.fixture(scope="session")
def photos(photo_paths):
    return [path.read_bytes() for path in photo_paths]
