"""Moving the endpoints' Deployments from one release to another."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from kubernetes import client, config
from urllib3.exceptions import HTTPError

from refexp.errors import GateError, InputError
from refexp.progress import console
from refexp.serving import ENDPOINTS

# On the pod template. The manifests leave it out, so that applying them again keeps the release.
RELEASE_ANNOTATION = "refexp/release"
DEPLOYMENTS = tuple(f"refexp-{endpoint}" for endpoint in ENDPOINTS)
_POLL_SECONDS = 1
_REQUEST_TIMEOUT_SECONDS = 30


class RolloutError(GateError):
    """The release did not become ready before the timeout."""


class RolloutClient:
    def __init__(self, namespace: str) -> None:
        self._namespace, self._apps = namespace, client.AppsV1Api(_create_api_client())

    def get_releases(self) -> dict[str, str | None]:
        """Return each Deployment's release, which is None before the first deploy."""
        return {name: _get_release(self._read_deployment(name)) for name in DEPLOYMENTS}

    def roll_out(self, release: str, timeout_seconds: float) -> dict[str, str | None]:
        """Roll every Deployment to `release`, or roll back. Return the previous releases."""
        previous = self.get_releases()
        try:
            for name in DEPLOYMENTS:
                self._set_release(name, release)
            self._wait_for_release(release, timeout_seconds)
        except BaseException:
            self._roll_back(release, previous)
            raise
        return previous

    def _wait_for_release(self, release: str, timeout_seconds: float) -> None:
        deadline = time.monotonic() + timeout_seconds
        while pending := [
            name for name in DEPLOYMENTS if not _is_rolled_out(self._read_deployment(name), release)
        ]:
            if time.monotonic() > deadline:
                raise RolloutError(
                    f"{' and '.join(pending)} did not become ready on release {release} within "
                    f"{timeout_seconds} seconds, so it was withdrawn from both endpoints"
                )
            time.sleep(_POLL_SECONDS)

    def _roll_back(self, failed: str, previous: Mapping[str, str | None]) -> None:
        for name, current in self.get_releases().items():
            if current == failed:  # else it was never changed, or a later deploy has taken over
                self._set_release(name, previous[name])
                console.print(f"{name} is rolling back to {previous[name] or 'no release'}")

    def _read_deployment(self, name: str) -> client.V1Deployment:
        with _translate_api_errors(f"read {self._namespace}/{name}"):
            return self._apps.read_namespaced_deployment(
                name, self._namespace, _request_timeout=_REQUEST_TIMEOUT_SECONDS
            )

    def _set_release(self, name: str, release: str | None) -> None:
        patch = {"spec": {"template": {"metadata": {"annotations": {RELEASE_ANNOTATION: release}}}}}
        with _translate_api_errors(f"update {self._namespace}/{name}"):
            self._apps.patch_namespaced_deployment(
                name, self._namespace, patch, _request_timeout=_REQUEST_TIMEOUT_SECONDS
            )


def _create_api_client() -> client.ApiClient:
    """Use kubectl's order: KUBECONFIG, else a pod's service account, else ~/.kube/config."""
    settings, kubeconfig = client.Configuration(), os.environ.get("KUBECONFIG")
    try:
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)
        else:
            config.load_kube_config(kubeconfig, client_configuration=settings)
    except config.ConfigException as error:
        raise InputError(f"there is no cluster to deploy to: {error}") from None
    return client.ApiClient(settings)


@contextmanager
def _translate_api_errors(action: str) -> Iterator[None]:
    try:
        yield
    except client.ApiException as error:
        raise InputError(
            f"cannot {action}: {error.reason}. Apply an overlay of k8s/ first, and deploy from "
            "an account that has its refexp-deployer role"
        ) from None
    except HTTPError as error:
        raise InputError(f"cannot {action}: the cluster does not answer ({error})") from None


def _get_release(deployment: client.V1Deployment) -> str | None:
    return (deployment.spec.template.metadata.annotations or {}).get(RELEASE_ANNOTATION)


def _is_rolled_out(deployment: client.V1Deployment, release: str) -> bool:
    """Whether every pod is of this release and available, as `kubectl rollout status` asks."""
    status = deployment.status
    counts = (status.replicas, status.updated_replicas, status.available_replicas)
    return (
        _get_release(deployment) == release
        and status.observed_generation == deployment.metadata.generation
        and all((count or 0) == deployment.spec.replicas for count in counts)
    )
