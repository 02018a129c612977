"""The table of commands. Each imports its dependencies lazily, so `--help` is fast."""

from collections.abc import Callable
from typing import Annotated

import typer

from refexp.cli import datasets, download, experiments, predict, projects
from refexp.cli.app import run_playground
from refexp.cli.calibrate import calibrate_model

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "find": predict.find_phrases,
    "describe": predict.describe_objects,
    "detect": predict.detect_objects,
    "heatmap": predict.compute_heat_map,
    "app": run_playground,
    "train": projects.train_model,
    "calibrate": calibrate_model,
    "evaluate": datasets.evaluate_dataset,
    "validate": datasets.validate_dataset,
    "label": datasets.label_boxes,
    "serve": projects.serve_model,
    "download": download.download_networks,
    "scores": projects.show_scores,
    "init": projects.create_project,
    "reproduce": experiments.reproduce_experiments,
    "stage": projects.run_single_stage,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("refexp"))
        raise typer.Exit


@app.callback()
def _configure_console(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Find the box that a phrase means, and write the phrase that singles out a box."""
    from refexp.cli.printing import EscapeControls
    from refexp.progress import console

    console.push_render_hook(EscapeControls())
