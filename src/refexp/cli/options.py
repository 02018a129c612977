"""Arguments and options that several commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from refexp.errors import InputError
from refexp.results import Mode, Style

if TYPE_CHECKING:
    from refexp.config import Config

Data = Annotated[
    Path, Argument(metavar="DATA", help="A dataset: a table, a JSON file, or a directory.")
]
Bundle = Annotated[
    Path | None, Option("--model", metavar="DIR", help="A bundle. Default: the starter model.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Device = Annotated[
    str | None, Option(metavar="NAME", help="cpu, cuda or cuda:N. Default: CUDA if there is one.")
]
Candidates = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="What proposes boxes: open, detector or proposals, if the model has it.",
    ),
]
MODE_HELP = "fast skips the verification of candidates."
InferenceMode = Annotated[Mode, Option(help=MODE_HELP)]
Masks = Annotated[bool, Option("--masks", help="Add each box's mask, as COCO's run lengths.")]
PhraseStyle = Annotated[
    Style, Option(help="appearance has no position words, and full is a whole noun phrase.")
]
Params = Annotated[Path | None, Option(metavar="FILE", help="Parameters, as in params.yaml.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="One parameter, such as prepare.images=photos."),
]


def load_dataset_config(data: Path, params: Path | None, overrides: list[str] | None) -> Config:
    from refexp.config.loading import load_config

    config = load_config(params, overrides or ())
    if not data.exists():
        raise InputError(f"{data} does not exist")
    return config.with_data(data)


def set_default_device(name: str | None) -> None:
    """Set REFEXP_DEVICE, from which stages and servers select their device."""
    if name:
        from refexp.devices import select_device

        os.environ["REFEXP_DEVICE"] = str(select_device(name))


def check_output_path(output_path: Path, *inputs: Path | None) -> None:
    """Raise InputError if `output_path` is not writable or is one of `inputs`."""
    if output_path.is_dir():
        raise InputError(f"{output_path} is a directory; name a file")
    if output_path.exists() and any(
        path and path.exists() and output_path.samefile(path) for path in inputs
    ):
        raise InputError(f"{output_path} would overwrite the input; choose another name")
    existing_parent = next(parent for parent in output_path.absolute().parents if parent.exists())
    if not (existing_parent.is_dir() and os.access(existing_parent, os.W_OK)):
        raise InputError(
            f"{output_path} cannot be written: {existing_parent} is not a writable directory"
        )
