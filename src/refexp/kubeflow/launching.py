"""Compiling a pipeline, running it locally, and submitting it to a cluster."""

import os
import sys
import warnings
from pathlib import Path
from typing import Any

import kfp
import typer
from kfp import local
from kfp_server_api import ApiException
from urllib3.exceptions import HTTPError

from refexp.errors import InputError
from refexp.kubeflow.cluster import ClusterConfig
from refexp.kubeflow.tasks import SCRATCH_DIRECTORY
from refexp.progress import console


def write_pipeline(pipeline: Any, output_path: Path) -> None:
    if output_path.suffix not in (".yaml", ".yml"):
        raise InputError(f"{output_path} must end in .yaml")
    output_path.parent.mkdir(parents=True, exist_ok=True)
    kfp.compiler.Compiler().compile(pipeline, str(output_path))
    print(output_path)


def run_locally(pipeline: Any, **arguments: Any) -> None:
    # kfp would take the project's docker/ directory for the Docker client, which is unused here.
    sys.modules["docker"] = None  # type: ignore[assignment]
    local.init(
        local.SubprocessRunner(use_venv=False),
        pipeline_root=str(SCRATCH_DIRECTORY / "runs"),
        enable_caching=True,
    )
    with warnings.catch_warnings():
        # Each task would warn that its image and resource requests are ignored here.
        warnings.simplefilter("ignore")
        try:
            pipeline(**arguments)
        except RuntimeError as error:  # The failed task has already logged the cause.
            console.print(f"error: {error}")
            raise typer.Exit(1) from None


def submit_pipeline(pipeline: Any, host: str, cluster: ClusterConfig, **arguments: Any) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # about servers older than version 2
            client = kfp.Client(
                host, namespace=cluster.namespace, existing_token=os.environ.get("KFP_TOKEN")
            )
        run = client.create_run_from_pipeline_func(
            pipeline,
            arguments,
            experiment_name="refexp",
            namespace=cluster.namespace,
            service_account=cluster.service_account,
        )
    except (ApiException, HTTPError, TimeoutError) as error:
        raise InputError(f"cannot submit to {host}: {error}") from None
    print(run.run_id)
