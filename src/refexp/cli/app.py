"""The command that starts the playground."""

from typing import Annotated

from typer import Option

from refexp.cli.options import Bundle, Device, InferenceMode


def run_playground(
    bundle: Bundle = None,
    port: Annotated[
        int, Option(metavar="N", min=0, max=65535, help="On 127.0.0.1. 0 picks a free one.")
    ] = 8090,
    mode: InferenceMode = "accurate",
    device: Device = None,
) -> None:
    """Try the model in a browser."""
    from refexp.app.launch import launch_playground

    launch_playground(bundle, port, device, mode)
