"""What the images must set, for torch and for the clusters that run them."""

import re
import subprocess
import sys

import pytest

from refexp.project_files import get_project_root


def read_env_variables(image):
    text = (get_project_root() / "docker" / f"{image}.Dockerfile").read_text()
    lines = re.findall(r"^ENV (.+)$", text, re.MULTILINE)
    return dict(pair.split("=", 1) for line in lines for pair in line.split())


@pytest.mark.parametrize("image", ["serve", "train"])
def test_gke_driver_is_on_library_path(image):
    assert "/usr/local/nvidia/lib64" in read_env_variables(image)["LD_LIBRARY_PATH"].split(":")


def test_image_variables_disable_torch_jit():
    common_variables = dict(
        read_env_variables("serve").items() & read_env_variables("train").items()
    )
    script = "import torch._native.common_utils as c; print(c.check_native_jit_disabled())"
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=common_variables, text=True)
        == "True\n"
    )
