"""The deploy stage, as the shipped service account. Only the kubelet is played by the test."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kubernetes import client, config

from refexp.checkpoint.bundle import MANIFEST, Bundle
from refexp.config.evaluation import GateConfig
from refexp.config.serving import DeployConfig, PackageConfig
from refexp.errors import InputError
from refexp.serving.archiver import write_package
from refexp.serving.package import MANIFEST_FILENAME, Package, create_symlink
from refexp.serving.rollout import DEPLOYMENTS, RELEASE_ANNOTATION, RolloutClient, RolloutError
from refexp.stages.deploy import deploy
from refexp.stages.gate import gate


@pytest.fixture(scope="module")
def deployer(cluster):
    cluster.kubectl("apply", "--kustomize", cluster.overlays / "cpu")
    token = cluster.kubectl("create", "token", "refexp-deployer").strip()
    return cluster.kubeconfig("deployer", token)


@pytest.fixture(autouse=True)
def use_deployer_kubeconfig(deployer, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(deployer))


@pytest.fixture
def champion(tmp_path):
    return tmp_path / "champion"


@pytest.fixture
def promote_and_package(tiny_run, champion, tmp_path):
    """Runs the real gate on a copy of the tiny bundle with a distinct id, and packages it."""

    def run_stages(index):
        root = tmp_path / f"run-{index}"
        bundle = shutil.copytree(tiny_run / "bundle", root / "bundle")
        with (bundle / MANIFEST).open("a") as file:  # The id is the hash of the manifest's bytes.
            file.write("\n" * index)
        floors = {"min_given": 0, "min_above_chance": 0, "min_proposed": 0}
        inputs = {name: tiny_run / name for name in ("dataset", "features", "start")}
        gate(
            GateConfig(champion=champion, **floors),
            bundle=bundle,
            output_directory=root / "gate",
            **inputs,
        )
        write_package(Bundle.open(bundle), PackageConfig(), root / "package", create_symlink)
        assert (
            Bundle.open(champion).id
            == Bundle.open(bundle).id
            != Bundle.open(tiny_run / "bundle").id
        )
        return Package.open(root / "package")

    return run_stages


def get_stage_paths(package):
    root = package.directory.parent
    return {
        "package": package.directory,
        "gate": root / "gate",
        "output_directory": root / "deployment",
    }


class Kubelet:
    """Marks a pod ready if its release is on the volume, unless told that it fails."""

    def __init__(self, cluster, store):
        self.api = client.CoreV1Api(config.new_client_from_config(str(cluster.admin)))
        self.store, self.failing = store, set()

    def iter_pods(self):
        for pod in self.api.list_namespaced_pod("refexp").items:
            endpoint = pod.metadata.labels["app.kubernetes.io/component"]
            yield pod, endpoint, (pod.metadata.annotations or {}).get(RELEASE_ANNOTATION, "")

    def get_running_releases(self):
        return sorted((endpoint, release) for _, endpoint, release in self.iter_pods())

    def run_until(self, is_finished):
        ready = {
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        }
        deadline = time.monotonic() + 120
        while not is_finished():
            assert time.monotonic() < deadline
            for pod, endpoint, release in self.iter_pods():
                release_exists = (self.store / release / MANIFEST_FILENAME).exists()
                if (
                    release_exists
                    and pod.status.phase == "Pending"
                    and (endpoint, release) not in self.failing
                ):
                    try:
                        self.api.patch_namespaced_pod_status(pod.metadata.name, "refexp", ready)
                    except client.ApiException as error:
                        assert error.status == 404  # the controller has just removed it
            time.sleep(0.2)

    def run_deploy(self, package, timeout_seconds=100):
        settings = DeployConfig(store=str(self.store), timeout_seconds=timeout_seconds)
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(deploy, settings, **get_stage_paths(package))
            self.run_until(future.done)
        future.result()


def get_expected_pods(package):
    return [("comprehension", package.manifest.release), ("generation", package.manifest.release)]


def test_endpoints_and_champion_follow_rollouts_and_rollbacks(
    cluster, promote_and_package, champion, tmp_path
):
    def check_served(package):
        kubelet.run_until(lambda: kubelet.get_running_releases() == get_expected_pods(package))
        assert Bundle.open(champion).id == package.manifest.bundle

    def fail_rollout(package):
        kubelet.failing = {("generation", package.manifest.release)}
        with pytest.raises(RolloutError, match="refexp-generation did not become ready"):
            kubelet.run_deploy(package, timeout_seconds=1)
        assert not get_stage_paths(package)["output_directory"].exists()
        kubelet.failing = set()

    (tmp_path / "store").mkdir()
    kubelet = Kubelet(cluster, tmp_path / "store")

    fail_rollout(first := promote_and_package(1))
    assert RolloutClient("refexp").get_releases() == dict.fromkeys(DEPLOYMENTS)
    assert not champion.exists()
    assert Bundle.open(tmp_path / "champion-history" / first.manifest.bundle)

    for _ in range(2):  # A retry promotes the model again, and a repeat changes nothing.
        kubelet.run_deploy(first)
        assert kubelet.get_running_releases() == get_expected_pods(first)
        check_served(first)
    assert Package.open(kubelet.store / first.manifest.release).manifest == first.manifest

    promote_and_package(2)  # Never deployed, so a rollback must not return to it.
    fail_rollout(third := promote_and_package(3))
    check_served(first)

    kubelet.run_deploy(third)
    assert kubelet.get_running_releases() == get_expected_pods(third)
    check_served(third)
    record_path = get_stage_paths(third)["output_directory"] / "deployment.json"
    assert json.loads(record_path.read_bytes())["release"] == third.manifest.release

    cluster.kubectl("apply", "--kustomize", cluster.overlays / "cpu")
    assert set(RolloutClient("refexp").get_releases().values()) == {third.manifest.release}


@pytest.mark.parametrize(
    "action",
    [
        "get secrets",
        "create pods",
        "list deployments",
        "patch deployments/another",
        "delete deployments/refexp-generation",
    ],
)
def test_deployer_role_denies_other_actions(cluster, deployer, action):
    result = cluster.try_kubectl("auth", "can-i", *action.split(), kubeconfig=deployer)
    assert result.stdout.strip() == "no"


def test_invalid_namespace_or_store_names_cause_and_undoes_promotion(
    promote_and_package, champion, tmp_path
):
    previous = promote_and_package(1)
    paths = get_stage_paths(promote_and_package(2))
    with pytest.raises(InputError, match="cannot read other/refexp-comprehension: Forbidden"):
        deploy(DeployConfig(namespace="other", store=str(tmp_path)), **paths)
    assert Bundle.open(champion).id == previous.manifest.bundle
    with pytest.raises(InputError, match="mount the refexp-models volume"):
        deploy(DeployConfig(store=str(tmp_path / "absent")), **paths)
