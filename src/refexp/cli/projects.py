"""`train`, `stage`, `scores`, `serve` and `init`: training and deployment."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from refexp.cli.options import (
    Data,
    Device,
    InferenceMode,
    Json,
    Overrides,
    Params,
    load_dataset_config,
    set_default_device,
)
from refexp.errors import GateError, InputError

_ARTIFACTS = Path("artifacts")


def train_model(
    data: Data,
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="For every stage. Serve DIR/champion.")
    ],
    params: Params = None,
    overrides: Overrides = None,
    device: Device = None,
) -> None:
    """Train on a dataset, evaluate, and gate the result.

    It starts from the starter model unless start.model says otherwise. Run it again to resume.
    """
    from refexp.config import GateConfig
    from refexp.stages.run import run_all

    config = load_dataset_config(data, params, overrides)
    if config.gate.champion == GateConfig().champion:
        gate = config.gate.model_copy(update={"champion": output_directory / config.gate.champion})
        config = config.model_copy(update={"gate": gate})
    set_default_device(device)
    try:
        run_all(config, output_directory)
    except GateError:
        show_scores(output_directory)
        raise
    show_scores(output_directory)


def run_single_stage(
    name: Annotated[str, Argument(metavar="NAME", help="Such as prepare, joint or evaluate.")],
    params: Annotated[Path, Option(metavar="FILE", help="The parameters.")] = Path("params.yaml"),
    root: Annotated[Path, Option(metavar="DIR", help="Holds each stage's directory.")] = _ARTIFACTS,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="NAME=DIR", help="An input that is elsewhere, such as features."),
    ] = None,
    shared: Annotated[
        Path | None, Option(metavar="DIR", help="For features: reuse those of other datasets.")
    ] = None,
    overrides: Overrides = None,
    device: Device = None,
) -> None:
    """Run one stage; this is what dvc.yaml calls."""
    from refexp.config.loading import load_config
    from refexp.stages.code import check_version, write_code_digests
    from refexp.stages.registry import STAGES_BY_NAME
    from refexp.stages.run import run_stage

    if name == "code":  # not in the stage registry, as only DVC needs it
        check_version()  # first, since another release's params.yaml may not load
        write_code_digests(load_config(params, overrides or ()), root / name)
        return
    if name not in STAGES_BY_NAME:
        raise InputError(f"there is no stage {name!r}; the stages are {', '.join(STAGES_BY_NAME)}")
    config = load_config(params, overrides or ())
    input_directories = {output: root / output for output in STAGES_BY_NAME[name].inputs}
    for output, _, directory in (text.partition("=") for text in inputs or ()):
        if output not in input_directories or not directory:
            raise InputError(
                f"--input takes NAME=DIR; {name} reads {', '.join(input_directories) or 'none'}"
            )
        input_directories[output] = Path(directory)
    for upstream in STAGES_BY_NAME.values():
        if upstream.output in input_directories and not any(
            input_directories[upstream.output].glob("*")
        ):
            raise InputError(
                f"{name} reads {input_directories[upstream.output]}, which is missing; "
                f"run {upstream.name} first"
            )
    set_default_device(device)
    stage = STAGES_BY_NAME[name]
    if shared:
        if name != "features":
            raise InputError("--shared is only for the features stage")
        input_directories["shared"] = shared
        stage = replace(
            stage,
            function="shared_features:extract_shared_features",
            inputs=tuple(input_directories),
        )
    run_stage(stage, config, root, **input_directories)


def show_scores(
    root: Annotated[
        Path, Argument(metavar="DIR", help="The directory of `refexp train` or of DVC.")
    ] = _ARTIFACTS,
    show_all: Annotated[bool, Option("--all", help="Every table, and val too.")] = False,
    as_json: Json = False,
) -> None:
    """Show a finished run's scores, and where its report is."""
    from refexp.cli import printing

    path = root / "evaluation" / "scores.json"
    if not (document := _read_json(path)):
        raise InputError(f"{root} holds no finished run: {path} cannot be read")
    if as_json:
        printing.print_json(document)
        return
    printing.print_scores(document, show_all=show_all)
    printing.print_line(f"\nModel:  {_describe_champion(root, document['model'])}")
    printing.print_line(f"Report: {path.with_name('report.html')}")


def _describe_champion(root: Path, model: str) -> str:
    """Describe the champion. `bundle` is never named, as it may hold a refused model."""
    from refexp.stages.run import get_champion_directory

    decision = _read_json(root / "gate" / "decision.json")
    if not decision or decision["challenger"]["model"] != model:
        return f"none yet ({model} was not judged by the gate)"
    champion = get_champion_directory(root)
    if decision["passed"]:
        return f"{champion} ({model} passed the gate)"
    previous = f"{champion}, as before" if any(champion.glob("*")) else "none yet"
    return (
        f"{previous} ({model} was refused by the gate; {root / 'gate' / 'decision.json'} says why)"
    )


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError, ValueError:
        return None


def serve_model(
    model: Annotated[
        Path | None,
        Option(metavar="DIR", help="A bundle or a package. Default: the starter model."),
    ] = None,
    host: Annotated[str, Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="For predictions.")] = 8080,
    endpoint: Annotated[
        str | None, Option(metavar="NAME", help="Only comprehension, or only generation.")
    ] = None,
    metrics_port: Annotated[
        int | None, Option(metavar="N", help="On the host. Default: a free port on loopback.")
    ] = None,
    management_port: Annotated[
        int | None, Option(metavar="N", help="On loopback. Default: a free port.")
    ] = None,
    mode: InferenceMode = "accurate",
    device: Device = None,
) -> None:
    """Answer over HTTP with TorchServe."""
    from refexp.serving import launch

    set_default_device(device)
    launch.serve(
        model,
        host,
        port,
        endpoint=endpoint,
        metrics_port=metrics_port,
        management_port=management_port,
        mode=mode,
    )


def create_project(
    directory: Annotated[Path, Argument(metavar="DIR", help="Made if it is missing.")],
    upgrade: Annotated[
        bool, Option("--upgrade", help="Bring an earlier project up to date, keeping its edits.")
    ] = False,
) -> None:
    """Start a DVC, Kubeflow and Kubernetes project."""
    from refexp.cli import printing
    from refexp.scaffold.project import init_project
    from refexp.scaffold.upgrade import upgrade_project

    if not upgrade:
        init_project(directory)
        printing.print_line(f"Wrote a project. {directory / 'README.md'} says what to do next.")
        return
    report = upgrade_project(directory)
    for line in report.changes:
        printing.print_line(line)
    printing.print_line(
        "Left for you to do:" if report.manual_steps else "The project is up to date."
    )
    for line in report.manual_steps:
        printing.print_line(f"  {line}")
    if report.manual_steps:
        raise InputError("the upgrade is incomplete until the steps above are done")
