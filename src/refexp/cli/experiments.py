"""`reproduce`: the papers' experiments."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from refexp.cli.options import Device, Overrides, set_default_device
from refexp.errors import InputError


def reproduce_experiments(
    datasets: Annotated[
        list[Path], Argument(metavar="DATA...", help="Of several, each gets its own directory.")
    ],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="For every run, and tables.md.")
    ],
    published: Annotated[
        bool, Option("--published", help="The papers' widths and schedules, which need a GPU.")
    ] = False,
    only: Annotated[
        list[str] | None, Option(metavar="RUN", help="Such as slr or mil. May be repeated.")
    ] = None,
    features: Annotated[
        Path | None,
        Option(metavar="DIR", help="Holds every dataset's features. Default: features, in --out."),
    ] = None,
    overrides: Overrides = None,
    device: Device = None,
) -> None:
    """Train both papers' variants and our default, and write their tables.

    It takes hours. Run it again to resume.
    """
    from refexp.cli import printing
    from refexp.experiments.pipeline import lock_output_directory, run_pipeline, write_pipeline
    from refexp.experiments.results import Results
    from refexp.experiments.runs import plan_runs
    from refexp.experiments.tables import render_markdown

    plans = {}
    for data in datasets:
        run_directory = (
            output_directory / data.resolve().name if len(datasets) > 1 else output_directory
        )
        if not data.exists():
            raise InputError(f"{data} does not exist")
        if run_directory in plans:
            raise InputError(f"two of the datasets are named {run_directory.name}; rename one")
        plans[run_directory] = plan_runs(
            data.absolute(), published=published, overrides=overrides or (), only=only or ()
        )
    set_default_device(device)
    with lock_output_directory(output_directory):
        for run_directory, runs in plans.items():
            evaluations = write_pipeline(runs, run_directory)
            run_pipeline(run_directory, features or output_directory / "features")
            tables_path = run_directory / "tables.md"
            tables_path.write_text(render_markdown(Results(evaluations), runs), encoding="utf-8")
            printing.print_line(f"Tables: {tables_path}")
