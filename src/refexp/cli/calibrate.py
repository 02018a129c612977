"""`calibrate`: fit the verification pass."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from refexp.cli.options import Device, set_default_device


def calibrate_model(
    data: Annotated[
        Path, Argument(metavar="DATA", help="Phrases with their boxes, and some with no target.")
    ],
    output_directory: Annotated[
        Path, Option("--out", metavar="DIR", help="For the new bundle, and a cache.")
    ],
    model: Annotated[
        Path | None, Option(metavar="DIR", help="The bundle to start from. Default: the starter.")
    ] = None,
    recipe: Annotated[
        Path | None, Option(metavar="FILE", help="Settings, as in presets/verifier.yaml.")
    ] = None,
    val_data: Annotated[
        list[Path] | None,
        Option("--val", metavar="DATA", help="Choose thresholds on its val. May be repeated."),
    ] = None,
    parser: Annotated[
        Path | None, Option(metavar="DIR", help="A parser stage's output, to use in the bundle.")
    ] = None,
    device: Device = None,
) -> None:
    """Fit a model's verification weights on train, and its thresholds on val.

    Run it again to resume.
    """
    from refexp.checkpoint.bundle import STARTER, Bundle
    from refexp.cli import printing
    from refexp.config.calibration import CalibrateConfig
    from refexp.config.loading import load_settings
    from refexp.stages.calibrate import calibrate_bundle

    settings = load_settings(CalibrateConfig, recipe)
    set_default_device(device)
    scores = calibrate_bundle(
        settings,
        Bundle.open(model or STARTER),
        data,
        output_directory,
        val_data=val_data or (),
        parser=parser,
    )
    for name, value in scores.items():
        printing.print_line(f"{name}: {value}")
    printing.print_line(f"Model: {output_directory / 'bundle'}")
