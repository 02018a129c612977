import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from pipelines.training import build_pipeline
from refexp.config import Config
from refexp.errors import InputError
from refexp.files import hash_directory
from refexp.kubeflow import tasks
from refexp.kubeflow.cluster import ClusterConfig
from refexp.kubeflow.commands import app
from refexp.project_files import get_project_root
from refexp.scaffold.project import init_project
from refexp.stages.registry import STAGES
from refexp.training.reward import RewardObjective
from tests.drivers.compiled import get_tasks
from tests.drivers.project import Project

ON_GPU = {stage.name for stage in STAGES} - {"prepare", "validate", "start", "package", "deploy"}


def invoke_cli(*arguments):
    arguments = [*map(str, arguments), "--params", str(get_project_root() / "params.yaml")]
    return CliRunner().invoke(app, arguments, obj=build_pipeline, catch_exceptions=False)


def compile_executors(tmp_path, cluster):
    """Each task's container, and its Kubernetes settings."""
    (tmp_path / "cluster.yaml").write_text(cluster)
    invoke_cli("compile", "--out", tmp_path / "p.yaml", "--cluster", tmp_path / "cluster.yaml")
    spec, platform = YAML(typ="safe").load_all(tmp_path / "p.yaml")
    return [
        {name.removeprefix("exec-"): executor for name, executor in part["executors"].items()}
        for part in (spec["deploymentSpec"], platform["platforms"]["kubernetes"]["deploymentSpec"])
    ]


def test_gpu_settings_reach_the_tasks_that_run_networks(tmp_path):
    cluster = """
        image: registry.example/train:7
        gpu: {count: 2, type: nvidia.com/mig, node_selector: {card: l4}, tolerations: [{key: spot}]}
    """
    executors, pods = compile_executors(tmp_path, cluster)

    for name, executor in executors.items():
        container, pod = executor["container"], pods[name]
        assert container["image"] == "registry.example/train:7"
        assert "pip install" not in " ".join(container["command"])
        accelerator = container.get("resources", {}).get("accelerator")
        if name in ON_GPU:
            assert (accelerator["resourceType"], accelerator["resourceCount"]) == (
                "nvidia.com/mig",
                "2",
            )
            assert pod["nodeSelector"]["labels"] == {"card": "l4"}
            assert [toleration["key"] for toleration in pod["tolerations"]] == ["spot"]
        else:
            assert accelerator is None and "tolerations" not in pod
        mounts = [mount["mountPath"] for mount in pod["pvcMount"]]
        assert mounts == ["/mnt/refexp", *["/models"] * (name == "deploy")]
        assert ("secretAsEnv" in pod) == (name == "prepare")
    assert set(executors) > ON_GPU


def get_retry_policies(tmp_path, cluster):
    compile_executors(tmp_path, cluster)
    spec = next(YAML(typ="safe").load_all(tmp_path / "p.yaml"))
    graphs = [part["dag"] for part in (spec["root"], *spec["components"].values()) if "dag" in part]
    tasks_by_name = {name: task for graph in graphs for name, task in graph["tasks"].items()}
    return [tasks_by_name[name]["retryPolicy"] for name in ON_GPU]


def test_retry_policy_covers_crash_after_one_week(tmp_path):
    for policy in get_retry_policies(tmp_path, "{}"):
        assert policy["policy"] == "POLICY_ALWAYS" and policy["maxRetryCount"] == 2
        assert int(policy["backoffMaxDuration"].removesuffix("s")) > 7 * 24 * 3600


def test_null_retry_policy_is_compatible_with_backend_2_16(tmp_path):
    """The backend refuses a whole pipeline for one field that it does not know."""
    for policy in get_retry_policies(tmp_path, "retry_policy: null"):
        assert set(policy) <= {
            "maxRetryCount",
            "backoffDuration",
            "backoffFactor",
            "backoffMaxDuration",
        }
    for pod in compile_executors(tmp_path, "retry_policy: null")[1].values():
        assert set(pod) <= {"pvcMount", "secretAsEnv", "securityContext", "tolerations"}


def test_zero_gpus_omits_gpu_settings(tmp_path):
    assert not re.search(
        "accelerator|nvidia|cuda", str(compile_executors(tmp_path, "gpu: {count: 0}"))
    )


def test_error_names_unknown_cluster_setting(tmp_path):
    with pytest.raises(InputError, match="gpus"):
        compile_executors(tmp_path, "gpus: 0")


def test_package_and_deploy_are_conditional_on_gate():
    graph = get_tasks(build_pipeline(Config(), ClusterConfig()))
    passed = "inputs.parameter_values['pipelinechannel--gate-Output'] == true"
    assert {name for name, task in graph.items() if passed in task.conditions} == {
        "package",
        "deploy",
    }


@pytest.fixture(scope="module")
def local_run(new_checkout):
    project = new_checkout()
    project.run("python", "-m", "pipelines", "run", "--shards", 3)
    (run,) = (project.directory / tasks.SCRATCH_DIRECTORY / "runs").glob("refexp-*")
    return project, run


def test_local_run_matches_dvc_repro(local_run, reproduced):
    _, run = local_run
    artifacts = reproduced.directory / "artifacts"
    # DVC's features are unsharded; these come from three shards, one of them empty.
    for task, output in [
        ("merge-features", "features"),
        ("bundle", "bundle"),
        ("package", "package"),
    ]:
        assert hash_directory(run / task / "out") == hash_directory(artifacts / output), task

    expected = json.loads((artifacts / "evaluation/metrics.json").read_bytes())
    assert json.loads((run / "evaluate/out/metrics.json").read_bytes()) == expected
    ui_artifacts = json.loads((run / "evaluate/executor_output.json").read_bytes())["artifacts"]
    assert ui_artifacts["metrics"]["artifacts"][0]["metadata"]["val_given"] == expected["val_given"]
    assert "<html" in (run / "evaluate/report").read_text()


def test_failing_gate_skips_deploy_and_reuses_cache(local_run):
    project, first = local_run
    champion = hash_directory(project.directory / "champion")

    # Were deploy reached, it would find no cluster.
    command = ("env", "KUBECONFIG=/dev/null", "python", "-m", "pipelines", "run", "--shards", 3)
    output = project.run(*command, "--deploy", "--set", "gate.min_given=1", expect_failure=True)

    (second,) = set(first.parent.glob("refexp-*")) - {first}
    executed_tasks = {task.name for task in second.iterdir()}
    assert executed_tasks == {"fingerprints", "prepare", "start", "gate"}
    assert re.search(r"GateError: the gate refused .* below the floor of 100.0%", output)
    assert hash_directory(project.directory / "champion") == champion


def test_snapshot_name_depends_on_content(tmp_path, monkeypatch, write_table):
    monkeypatch.setenv(tasks.VOLUME_VARIABLE, str(tmp_path))
    write_table(tmp_path / "data")
    settings = '{"data": "data/labels.csv"}'
    first = tasks.snapshot_dataset(settings, "", "")
    assert tasks.snapshot_dataset(settings, "", "") == first

    with (tmp_path / "data/images/train.png").open("ab") as image:
        image.write(b"changed")
    assert tasks.snapshot_dataset(settings, "", "") != first
    assert (tmp_path / first / "records.jsonl").is_file()


def test_snapshot_fetches_revision_from_dvc_remote(tmp_path, monkeypatch, write_table):
    source, volume = Project(tmp_path / "source"), tmp_path / "volume"
    init_project(source.directory)
    write_table(source.directory / "data")
    source.run("dvc", "remote", "add", "--default", "store", tmp_path / "remote")
    for tag, phrase in [("old", "the thing"), ("new", "the other thing")]:
        table = source.directory / "data/labels.csv"
        table.write_text(table.read_text().replace("the thing", phrase))
        source.run("dvc", "add", "data")
        source.commit()
        source.run("git", "tag", tag)
    source.run("dvc", "push", "--all-tags", "data.dvc")
    # A bare clone has no cache, so the files can only come from the remote.
    source.run("git", "clone", "--bare", ".", tmp_path / "bare.git")
    repository = (tmp_path / "bare.git").as_uri()
    volume.mkdir()
    monkeypatch.setenv(tasks.VOLUME_VARIABLE, str(volume))
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "dvc-site"))

    for revision, is_new in [("old", False), ("new", True)]:
        settings = json.dumps({"data": "data/labels.csv", "images": "data/images"})
        snapshot = volume / tasks.snapshot_dataset(settings, repository, revision)
        assert ("the other thing" in (snapshot / "records.jsonl").read_text()) == is_new
        assert len(list((snapshot / "images").iterdir())) == 3
    for data, revision in [("data/labels.csv", "no-such-tag"), ("absent.csv", "new")]:
        with pytest.raises(InputError, match=f"cannot get {data} .* at {revision}"):
            tasks.snapshot_dataset(json.dumps({"data": data}), repository, revision)


def test_retried_task_resumes_from_checkpoint(reproduced, quick_params, tmp_path, monkeypatch):
    artifacts = reproduced.directory / "artifacts"
    names = ("dataset", "vocabulary", "candidates", "start")
    inputs = {name: SimpleNamespace(path=artifacts / name) for name in names}
    monkeypatch.setenv(tasks.VOLUME_VARIABLE, str(tmp_path))
    losses, calls = RewardObjective.compute_losses, []

    def interrupt_second_step(*arguments):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return losses(*arguments)

    def run_attempt(output):
        output = SimpleNamespace(path=tmp_path / output)
        tasks.run_task("reward", json.dumps(quick_params["reward"]), out=output, **inputs)

    monkeypatch.setattr(RewardObjective, "compute_losses", interrupt_second_step)
    with pytest.raises(KeyboardInterrupt):
        run_attempt("first pod")
    run_attempt("second pod")

    assert len(calls) == 3  # of two steps, only the second was run again
    assert hash_directory(tmp_path / "second pod") == hash_directory(artifacts / "reward")
    assert not any((tmp_path / tasks.SCRATCH_DIRECTORY / "work").iterdir())


@pytest.fixture
def kubeflow_server():
    """Answers as Kubeflow's API does, and keeps the requests that create something."""
    received = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_json({"multi_user": True} if self.path.endswith("healthz") else {})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received[Path(self.path).name] = body | {"token": self.headers["Authorization"]}
            self.send_json({"experiment_id": "experiment-1", "run_id": "run-1"})

        def send_json(self, value):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def test_submit_creates_run(kubeflow_server, tmp_path, monkeypatch):
    host, received = kubeflow_server
    monkeypatch.setenv("KFP_TOKEN", "dummy")
    cluster = tmp_path / "cluster.yaml"
    cluster.write_text("service_account: trainer")

    result = invoke_cli(
        *("submit", "--host", host, "--cluster", cluster, "--set", "mil.epochs=3"),
        *("--repository", "https://git.example/data.git", "--revision", "v2", "--no-deploy"),
    )

    assert result.stdout.splitlines()[-1] == "run-1"
    run = received["runs"]
    assert (run["token"], run["service_account"]) == ("Bearer dummy", "trainer")
    assert run["runtime_config"]["parameters"] == {
        "repository": "https://git.example/data.git",
        "revision": "v2",
        "release_to_cluster": False,
    }
    root = run["pipeline_spec"]["pipeline_spec"]["root"]
    assert json.loads(root["inputDefinitions"]["parameters"]["mil"]["defaultValue"])["epochs"] == 3
    assert not root["dag"]["tasks"]["gate"]["cachingOptions"]  # submitting has not switched it on
    assert received["experiments"]["namespace"] == "refexp"
