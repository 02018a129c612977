"""Starting, guarding and stopping the real TorchServe. Only loopback is ever bound."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
from ruamel.yaml import YAML

from refexp.checkpoint.bundle import Bundle
from refexp.config.serving import PackageConfig
from refexp.errors import InputError
from refexp.files import hash_directory, write_json
from refexp.serving import ENDPOINTS, addresses
from refexp.serving.api_key import API_KEY_VARIABLE
from refexp.serving.archiver import write_package
from refexp.serving.background import run_server
from refexp.serving.launch import _create_linked_package, serve
from refexp.serving.package import Package, create_symlink
from refexp.serving.protocol import MODE_VARIABLE
from refexp.stages.package import package as run_package_stage
from tests.serving.client import (
    HTTP,
    ROOT,
    get_expected_matches,
    get_java_process,
    post_fields,
    read_metric,
    request_path,
    wait_until,
)

KEY = "0123456789abcdef"
UUIDS = "GPU-00000000-1111-2222-3333-444444444444,MIG-55555555-6666-7777-8888-999999999999"
AUTHORIZATION_HEADERS = {"authorization": f"Bearer {KEY}"}
DEPLOYMENT = YAML(typ="safe").load(ROOT / "k8s/base/endpoint/deployment.yaml")
CONTAINER = DEPLOYMENT["spec"]["template"]["spec"]["containers"][0]


@pytest.fixture(scope="module")
def package(tiny_run, tmp_path_factory):
    """Its batches wait to be full, so that three requests at once are surely one batch."""
    directory = tmp_path_factory.mktemp("a package")
    settings = PackageConfig(batch_size=3, batch_delay_ms=60_000)
    write_package(Bundle.open(tiny_run / "bundle"), settings, directory, shutil.copyfile)
    return directory


@pytest.fixture(scope="module")
def pod(package, server):
    """A second server beside the first, with the pod's arguments but on loopback."""
    overrides = {"--model": package, "--endpoint": "comprehension", "--host": "127.0.0.1"}
    options = [argument.partition("=")[0] for argument in CONTAINER["args"]]
    arguments = [f"{option}={overrides.get(option, 0)}" for option in options]
    environment = os.environ | {API_KEY_VARIABLE: f"{KEY}\n", "CUDA_VISIBLE_DEVICES": UUIDS}
    with run_server(*arguments, "--mode=fast", environment=environment) as started:
        yield started


def post_concurrently(pod, *requests):
    def post_request(request):
        return post_fields(
            pod, "comprehension", **({"phrase": "red", "headers": AUTHORIZATION_HEADERS} | request)
        )

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(post_request, requests))


def filter_running(processes):
    def is_running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_running(process)]


def test_batch_shares_backbone_pass_and_isolates_errors(pod, tiny_model, photos):
    def read_count(name):
        return read_metric(pod, f"refexp_{name}_total", ModelName="comprehension")

    names = ("backbone_passes", "images_encoded", "cache_hits")
    passes, images, hits = map(read_count, names)
    batch = [{"image": photos[0]}, {"image": photos[1][:-200]}, {"image": photos[2]}]

    for _ in range(2):
        first, corrupt, last = post_concurrently(pod, *batch)
        assert first == (200, get_expected_matches(tiny_model, photos[0], ["red"]))
        assert corrupt[0] == 400 and "truncated" in corrupt[1]["error"]
        assert last == (200, get_expected_matches(tiny_model, photos[2], ["red"]))

    wait_until(lambda: read_count("cache_hits") == hits + 2)
    assert (read_count("backbone_passes"), read_count("images_encoded")) == (passes + 1, images + 2)


def test_gateway_and_worker_require_api_key(pod, photos):
    invalid_headers = [{}, {"Authorization": f"Bearer {KEY}é"}]
    valid_headers = {"AUTHORIZATION": f"bearer {KEY}"}
    properties = Path(get_java_process(pod).cwd(), "config.properties").read_text()
    backend = replace(pod, url=re.search(r"^inference_address=(.*)", properties, re.M)[1])

    def get_statuses(server, *header_sets):
        def get_status(headers):
            url = f"{server.url}/predictions/comprehension"
            fields = {"image": ("a.jpg", photos[5]), "phrase": "red"}
            return HTTP.request("POST", url, fields=fields, headers=headers).status

        with ThreadPoolExecutor(len(header_sets)) as pool:
            return list(pool.map(get_status, header_sets))

    assert get_statuses(pod, *invalid_headers, *[valid_headers] * 3) == [401, 401, 200, 200, 200]
    assert get_statuses(backend, *invalid_headers, valid_headers) == [401, 401, 200]
    assert HTTP.request("GET", f"{pod.url}/ping").status == 200


def test_gpu_uuids_and_mode_reach_workers_unchanged(pod):
    [worker] = get_java_process(pod).children()
    assert worker.environ()["CUDA_VISIBLE_DEVICES"] == UUIDS
    assert worker.environ()[MODE_VARIABLE] == "fast"


def test_kubernetes_probes_pass_without_the_api_key(pod):
    ports = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
    for name in ("startupProbe", "readinessProbe", "livenessProbe"):
        probe = CONTAINER[name]["httpGet"]
        assert f"--port={ports[probe['port']]}" in CONTAINER["args"]
        assert request_path(pod, "GET", probe["path"]).json() == {"status": "Ready"}


def test_readiness_command_requires_ready_worker(pod):
    port = pod.management_url.removesuffix("/models").rpartition(":")[2]
    command = [sys.executable, "-m", "refexp.serving.readiness", port]
    assert [subprocess.run([*command, name]).returncode for name in ENDPOINTS] == [0, 1]


def test_endpoint_that_is_not_served_returns_404(pod, photos):
    status, response = post_fields(
        pod, "generation", image=photos[0], headers=AUTHORIZATION_HEADERS
    )
    assert status == 404 and "this server has /predictions/comprehension" in response["error"]
    assert post_fields(pod, "generation", image=photos[0])[0] == 401


def test_sigterm_removes_processes_and_files(pod, package):
    children = psutil.Process(pod.process.pid).children(recursive=True)
    scratch_directory = Path(get_java_process(pod).cwd())

    pod.process.terminate()

    assert pod.process.wait(60) == 0 and len(children) == 3  # Java, a worker and the watchdog
    wait_until(lambda: not filter_running(children))
    assert not scratch_directory.exists() and not list(package.rglob("__pycache__"))
    log = re.sub(".*nvidia-smi.*", "", pod.log_path.read_text())  # its GPUs do not exist
    assert KEY not in log and "Exception" not in log


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_signal_during_startup_removes_processes_and_files(package, stop, status):
    command = [sys.executable, "-m", "refexp", "serve", "--port", "0", "--model", package]
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            wait_until(lambda: len(launcher.children(recursive=True)) >= 4)
            children = launcher.children(recursive=True)
            [scratch_directory] = [Path(p.cwd()) for p in launcher.children() if p.name() == "java"]
        finally:
            launcher.send_signal(stop)
        wait_until(lambda: not filter_running(children))
        assert "Traceback" not in launcher.communicate()[1] and launcher.returncode == status
    assert not scratch_directory.exists()


def test_edited_package_fails_to_start_and_leaves_originals_unchanged(
    tiny_run, tiny_model, tiny_backbone, tmp_path
):
    broken, original_hash = tmp_path / "broken", hash_directory(tiny_backbone)
    write_json(tmp_path / "metrics.json", {"model": tiny_model.id})
    run_package_stage(
        PackageConfig(), bundle=tiny_run / "bundle", gate=tmp_path, output_directory=broken
    )
    with (broken / "models" / "tiny-siglip" / "config.json").open("a") as file:
        file.write("\n")
    # The original is still where the bundle names it, so this also shows which one is read.
    (broken / "models" / "tiny-siglip" / "model.safetensors").unlink()

    with (
        pytest.raises(InputError) as error,
        run_server(f"--model={broken}", "--endpoint=generation"),
    ):
        pass

    assert "model.safetensors is missing" in str(error.value)
    assert "generation endpoint could not start" in str(error.value)
    assert hash_directory(tiny_backbone) == original_hash


def test_format_1_package_gets_the_installed_handlers(package, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())  # The function sets REFEXP_MODELS.
    old_package = tmp_path / "old"
    Package.open(package).copy_tree(old_package, create_symlink)
    manifest = json.loads((package / "package.json").read_bytes())
    del manifest["format"]
    write_json(old_package / "package.json", manifest)
    shutil.rmtree(old_package / "store")

    upgraded = _create_linked_package(old_package, tmp_path / "upgraded")

    assert upgraded.manifest == Package.open(package).manifest
    assert hash_directory(upgraded.directory / "store") == hash_directory(package / "store")
    manifest["settings"]["handlers"] = "model_handlers"
    write_json(old_package / "package.json", manifest)
    with pytest.raises(InputError, match="custom handlers of package format 1"):
        serve(old_package, port=0)


def test_java_listens_on_loopback_with_model_api_disabled(server):
    java = get_java_process(server)
    hosts = [c.laddr.ip for c in java.net_connections() if c.status == psutil.CONN_LISTEN]

    assert len(hosts) == 5 and all(ip_address(h.removeprefix("::ffff:")).is_loopback for h in hosts)
    assert HTTP.request("POST", f"{server.management_url}?url=generation").status == 405
    assert HTTP.request("DELETE", f"{server.management_url}/generation").status == 405


@pytest.mark.parametrize("key", [None, "", "too-short", "sixteen but has spaces"])
def test_non_loopback_host_requires_key_before_binding(key, monkeypatch):
    monkeypatch.setattr(addresses, "_reserve_port", lambda *_: pytest.fail("it was about to bind"))
    monkeypatch.delenv(API_KEY_VARIABLE, raising=False)
    if key is not None:
        monkeypatch.setenv(API_KEY_VARIABLE, key)
    with pytest.raises(InputError, match=API_KEY_VARIABLE):
        serve(None, "0.0.0.0")


def test_only_requested_ports_leave_loopback(monkeypatch):
    monkeypatch.setattr(addresses, "_reserve_port", lambda host, *_: host)  # binds nothing
    monkeypatch.setenv(API_KEY_VARIABLE, KEY)

    default_addresses = addresses.choose_addresses("0.0.0.0", 8080, None, None)
    with_metrics = addresses.choose_addresses("0.0.0.0", 8080, 8082, 8081)

    assert default_addresses == addresses.Addresses("0.0.0.0", *["127.0.0.1"] * 4)
    assert with_metrics == addresses.Addresses("0.0.0.0", "0.0.0.0", *["127.0.0.1"] * 3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host": "127.0.0.1\nenable_model_api=true"}, "IPv4 address"),
        ({"mode": "quick"}, "mode must be one of accurate, fast"),
        ({"port": 70_000}, "a port is a number"),
        ({"endpoint": "describe"}, "comprehension or generation"),
    ],
)
def test_invalid_options_are_rejected(options, cause):
    with pytest.raises(InputError, match=cause):
        serve(None, **options)


def test_error_names_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(InputError, match=f"{port}: Address already in use"):
            serve(None, "localhost", port)


def test_java_home_takes_precedence(package, monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(InputError, match="JAVA_HOME"):
        serve(package, port=0)


def test_java_startup_error_is_printed(package, monkeypatch, capfd):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Xss1k")
    with pytest.raises(InputError, match="could not start"):
        serve(package, port=0)
    assert "stack size" in capfd.readouterr().err


def test_windows_error_suggests_wsl():
    script = (
        "import signal, sys, aiohttp; del signal.SIGHUP; from refexp.serving import launch;"
        "sys.platform = 'win32'; launch.serve(None, port=0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "InputError: serving needs Linux or macOS; on Windows, use WSL" in result.stderr
