import json

import pytest
from ruamel.yaml import YAML

from refexp.project_files import get_project_root


@pytest.mark.parametrize("overlay", ["cpu", "gpu"])
def test_overlay_is_restricted_and_selectors_match_pods(cluster, overlay):
    directory = cluster.overlays / overlay
    listed = cluster.kubectl("apply", "--kustomize", directory, "--dry-run=server", "--output=json")
    objects = {
        (o["kind"], o["metadata"]["name"]): o.get("spec") for o in json.loads(listed)["items"]
    }

    for endpoint in ("comprehension", "generation"):
        name = f"refexp-{endpoint}"
        pod = objects["Deployment", name]["template"]
        labels, [container] = pod["metadata"]["labels"], pod["spec"]["containers"]
        # Istio reads this as a label. A selector cannot change, so it must stay out of those.
        assert labels.pop("sidecar.istio.io/inject") == "false"
        assert objects["Deployment", name]["selector"]["matchLabels"] == labels
        assert labels["app.kubernetes.io/component"] == endpoint
        assert objects["Service", name]["selector"] == labels
        assert objects["PodDisruptionBudget", name]["selector"]["matchLabels"] == labels
        assert objects["HorizontalPodAutoscaler", name]["scaleTargetRef"]["name"] == name
        policy_labels = objects["NetworkPolicy", "refexp"]["podSelector"]["matchLabels"]
        assert policy_labels.items() <= labels.items()
        assert ("nvidia.com/gpu" in container["resources"]["limits"]) == (overlay == "gpu")


def test_pod_security_rejects_unrestricted_deployment(cluster):
    result = cluster.try_kubectl(
        "create", "deployment", "plain", "--image=plain", "--dry-run=server"
    )
    assert result.returncode and "PodSecurity" in result.stderr


def test_training_volume_is_accepted(cluster):
    volume = cluster.overlays.parent / "training-volume.yaml"
    assert "refexp-training" in cluster.kubectl("apply", "--filename", volume, "--dry-run=server")


@pytest.mark.parametrize("account", ["default-editor", "pipeline-runner"])
def test_kubeflow_accounts_can_patch_deployments(cluster, account):
    for manifest in ("base/deployer.yaml", "pipeline-role.yaml"):
        cluster.kubectl("apply", "--filename", cluster.overlays.parent / manifest)
    patch = ("auth", "can-i", "patch", "deployments/refexp-generation")
    assert cluster.kubectl(*patch, f"--as=system:serviceaccount:refexp:{account}") == "yes\n"
    assert cluster.try_kubectl(*patch, f"--as=system:serviceaccount:other:{account}").returncode


def test_profile_name_matches_all_namespaces():
    """A run can only mount the volumes of its own namespace, and a Profile's has its name."""
    root, yaml = get_project_root(), YAML(typ="safe")
    assert {
        *(yaml.load(path)["namespace"] for path in root.glob("k8s/overlays/*/kustomization.yaml")),
        yaml.load(root / "pipelines/cluster.yaml")["namespace"],
        yaml.load(root / "params.yaml")["deploy"]["namespace"],
    } == {yaml.load(root / "k8s/profile.yaml")["metadata"]["name"]}
