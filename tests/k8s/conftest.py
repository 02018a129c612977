"""A real control plane on loopback: etcd, the API server and the Deployment controllers."""

import json
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl")


class ControlPlane:
    overlays = Path(__file__).parents[2] / "k8s" / "overlays"

    def __init__(self, directory, port):
        self.directory, self.url = directory, f"https://127.0.0.1:{port}"
        self.token = secrets.token_hex()
        self.admin = self.kubeconfig("admin", self.token)

    def kubeconfig(self, name, token):
        cluster = {"server": self.url, "certificate-authority": f"{self.directory}/apiserver.crt"}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }
        (self.directory / name).write_text(json.dumps(document))
        return self.directory / name

    def try_kubectl(self, *arguments, kubeconfig=None):
        options = [
            f"--kubeconfig={kubeconfig or self.admin}",
            f"--cache-dir={self.directory}/cache",
        ]
        command = ["kubectl", *options, "--namespace=refexp", "--warnings-as-errors", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    def kubectl(self, *arguments):
        result = self.try_kubectl(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """It has the namespace `refexp`, at the restricted pod security level."""
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)} on PATH; .ci/run shows how to install them")
    directory = tmp_path_factory.mktemp("cluster")
    with ExitStack() as exit_stack:
        listeners = [
            exit_stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)
        ]
        api_port, etcd_port, peer_port = (listener.getsockname()[1] for listener in listeners)
    control_plane, key = ControlPlane(directory, api_port), directory / "accounts.key"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    (directory / "tokens.csv").write_text(f"{control_plane.token},admin,1,system:masters\n")

    with ExitStack() as running:

        def start_process(program, **options):
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
            log = running.enter_context((directory / f"{program}.log").open("w"))
            process = subprocess.Popen([program, *flags], stdout=log, stderr=log)
            running.enter_context(process)
            running.callback(process.kill)
            return process

        start_process(
            "etcd",
            data_dir=directory / "etcd",
            listen_client_urls=f"http://127.0.0.1:{etcd_port}",
            advertise_client_urls=f"http://127.0.0.1:{etcd_port}",
            listen_peer_urls=f"http://127.0.0.1:{peer_port}",
        )
        server = start_process(
            "kube-apiserver",
            etcd_servers=f"http://127.0.0.1:{etcd_port}",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=api_port,
            endpoint_reconciler_type="none",
            cert_dir=directory,
            token_auth_file=directory / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=control_plane.url,
            service_account_key_file=key,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.0.0.0/24",
        )
        deadline = time.monotonic() + 120
        while control_plane.try_kubectl("get", "--raw=/readyz").returncode:
            assert server.poll() is None and time.monotonic() < deadline, (
                f"see the logs in {directory}"
            )
            time.sleep(0.5)
        start_process(
            "kube-controller-manager",
            kubeconfig=control_plane.admin,
            controllers="deployment,replicaset,serviceaccount",
            leader_elect="false",
            secure_port=0,
        )
        control_plane.kubectl("create", "namespace", "refexp")
        control_plane.kubectl(
            "label", "namespace", "refexp", "pod-security.kubernetes.io/enforce=restricted"
        )
        yield control_plane
