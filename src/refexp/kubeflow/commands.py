"""`python -m pipelines`: the commands of the training pipeline, and of the labelling one."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from refexp.config.loading import load_config
from refexp.errors import InputError
from refexp.kubeflow.cluster import ClusterConfig, GpuConfig
from refexp.kubeflow.labelling import LabelingJob
from refexp.kubeflow.launching import run_locally, submit_pipeline, write_pipeline
from refexp.progress import console
from refexp.results import Style

app, labeling_app = (
    typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    for _ in range(2)
)

_PARAMS_PATH, _CLUSTER_PATH = Path("params.yaml"), Path("pipelines/cluster.yaml")
Params = Annotated[Path, typer.Option(help="The stages' settings.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one of them.")
]
ClusterFile = Annotated[Path, typer.Option(help="The image, GPUs and volumes.")]
Repository = Annotated[
    str, typer.Option(help="Get prepare.data from this git repository and its DVC remote.")
]
Revision = Annotated[str, typer.Option(help="A branch, tag or commit of that repository.")]


def main(build_pipeline: Callable[..., Any], commands: typer.Typer = app) -> None:
    try:
        commands(obj=build_pipeline)
    except InputError as error:
        console.print(f"error: {error}")
        raise SystemExit(2) from None


@app.command("compile")
def compile_pipeline(
    context: typer.Context,
    out: Path = Path("pipeline.yaml"),
    params: Params = _PARAMS_PATH,
    overrides: Overrides = None,
    cluster: ClusterFile = _CLUSTER_PATH,
) -> None:
    """Write the pipeline as YAML, to upload in the Kubeflow UI."""
    write_pipeline(
        context.obj(load_config(params, overrides or ()), load_cluster_config(cluster)), out
    )


@app.command("run")
def run_pipeline(
    context: typer.Context,
    params: Params = _PARAMS_PATH,
    overrides: Overrides = None,
    repository: Repository = "",
    revision: Revision = "",
    shards: Annotated[int, typer.Option(min=1, help="Parts to extract the features in.")] = 2,
    deploy: Annotated[bool, typer.Option(help="Deploy to kubectl's current cluster.")] = False,
) -> None:
    """Run the pipeline on this machine, with no Docker and no cluster."""
    pipeline = context.obj(load_config(params, overrides or ()), _build_local_config(shards))
    run_locally(pipeline, repository=repository, revision=revision, release_to_cluster=deploy)


@app.command()
def submit(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="The address of Kubeflow Pipelines.")],
    params: Params = _PARAMS_PATH,
    overrides: Overrides = None,
    cluster: ClusterFile = _CLUSTER_PATH,
    repository: Repository = "",
    revision: Revision = "",
    deploy: Annotated[bool, typer.Option(help="Deploy a model that passes the gate.")] = True,
) -> None:
    """Start a run on a cluster, and print its id. KFP_TOKEN, if set, is the bearer token."""
    settings = load_cluster_config(cluster)
    pipeline = context.obj(load_config(params, overrides or ()), settings)
    arguments = {"repository": repository, "revision": revision, "release_to_cluster": deploy}
    submit_pipeline(pipeline, host, settings, **arguments)


@labeling_app.command()
def label(
    context: typer.Context,
    data: Annotated[Path, typer.Argument(help="A dataset. On a cluster, paths are on its volume.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="Where to write the labels.")],
    format: Annotated[str, typer.Option(help="As for `refexp label`, like the next five.")] = "",
    model: str = "",
    candidates: str = "",
    style: Style = "short",
    masks: Annotated[bool, typer.Option("--masks")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite")] = False,
    shards: Annotated[int | None, typer.Option(min=1, help="Default: the cluster's.")] = None,
    host: Annotated[str, typer.Option(help="Submit to this Kubeflow Pipelines.")] = "",
    compile: Annotated[Path | None, typer.Option(help="Only write the pipeline here.")] = None,
    params: Params = _PARAMS_PATH,
    overrides: Overrides = None,
    cluster: ClusterFile = _CLUSTER_PATH,
) -> None:
    """Label a dataset in shards and merge them, by default on this machine."""
    job = LabelingJob(
        prepare=load_config(params, overrides or ()).prepare.model_copy(update={"data": data}),
        out=Path(out),
        format=format or None,
        model=model or None,
        candidates=candidates or None,
        style=style,
        masks=masks,
        overwrite=overwrite,
    )
    settings = load_cluster_config(cluster)
    settings = settings.model_copy(update={"shards": shards or settings.shards})
    if compile:
        write_pipeline(context.obj(job, settings), compile)
    elif host:
        submit_pipeline(context.obj(job, settings), host, settings)
    else:
        run_locally(context.obj(job, _build_local_config(settings.shards)))


def _build_local_config(shards: int) -> ClusterConfig:
    return ClusterConfig(volume_claim=None, shards=shards, retries=0, gpu=GpuConfig(count=0))


def load_cluster_config(path: Path) -> ClusterConfig:
    try:
        return ClusterConfig.model_validate(YAML(typ="safe").load(path) or {})
    except (OSError, YAMLError, ValidationError) as error:
        raise InputError(f"{path}: {error}") from None
