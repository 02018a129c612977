"""Device selection and pretrained weights, with mock GPUs, proxies and read-only caches."""

import hashlib
import importlib.util
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from torch.backends import python_native

from refexp.config.vision import Pretrained
from refexp.devices import select_device
from refexp.errors import InputError
from refexp.modeling import pretrained


@pytest.fixture
def mock_gpu(monkeypatch):
    """Makes torch list one CUDA card, whose kernels raise `error` if there is one."""
    monkeypatch.delenv("REFEXP_DEVICE", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)

    def install(error=None):
        def ones(size, device):
            if error:
                raise RuntimeError(error)
            return torch.tensor([1.0] * size)

        monkeypatch.setattr(torch, "ones", ones)

    yield install
    python_native.enable_operations("bmm")


def test_unusable_gpu_raises_if_named_and_otherwise_falls_back(mock_gpu):
    mock_gpu("CUDA error: no kernel image is available\nCompile with TORCH_USE_CUDA_DSA")
    with pytest.raises(InputError, match=r"cannot use cuda: .*no kernel image is available$"):
        select_device("cuda")
    with pytest.warns(UserWarning, match="running on the CPU"):
        assert select_device().type == "cpu"


def test_usable_gpu_needs_no_c_compiler(mock_gpu):
    mock_gpu()
    assert select_device().type == "cuda" and python_native.is_operation_disabled("bmm")


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="this machine has it")
def test_unavailable_mps_is_rejected():
    with pytest.raises(InputError, match="cannot use mps"):
        select_device("mps")


@pytest.mark.parametrize("name", ["gpu", "meta", "cuda:x", "cuda:01"])
def test_unknown_device_is_rejected(name):
    with pytest.raises(InputError, match="unknown device"):
        select_device(name)


@pytest.mark.parametrize(("cache", "hashes"), [("cache", 1), ("model.safetensors/no-folder", 2)])
def test_weights_hash_is_cached_on_disk_or_per_process(tmp_path, monkeypatch, cache, hashes):
    for name in pretrained.WEIGHTS:
        (tmp_path / name).write_bytes(b"weights")
    hashed, hash_file = [], pretrained.hash_file
    monkeypatch.delenv("REFEXP_MODELS", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / cache))
    monkeypatch.setattr(pretrained, "hash_file", lambda path: hashed.append(1) or hash_file(path))

    model = pretrained.pin_checksum(Pretrained(name=str(tmp_path)))
    pretrained.locate_model(model)
    pretrained._read_or_compute_sha256.cache_clear()  # as in a new process
    pretrained.locate_model(model)

    assert model.sha256 == hashlib.sha256(b"weights").hexdigest() and len(hashed) == hashes


def test_proxy_authentication_failure_is_reported(tmp_path):
    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(407)

    script = (
        "from refexp.modeling.pretrained import DownloadError, Pretrained, locate_model\n"
        "try: locate_model(Pretrained(name='some/model'))\n"
        "except DownloadError as error: print(error)"
    )
    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{proxy.server_port}"
        inherited = {
            name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ
        }
        hub = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"https://{address}"}
        env = inherited | hub | {"HTTPS_PROXY": f"http://{address}"}
        run = subprocess.run(
            [sys.executable, "-c", script], env=env, capture_output=True, text=True
        )
        proxy.shutdown()
    assert "cannot get some/model" in run.stdout and "407" in run.stdout, run.stderr


def test_command_that_imports_triton_reports_no_leaks_at_exit():
    if not importlib.util.find_spec("triton"):
        pytest.skip("this build of torch has no Triton")
    script = "import triton; from refexp.cli import main; main(['--help'])"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
