"""`python -m refexp.experiments.starter DATA_DIRECTORY --out DIR` writes the prepared dataset."""

from pathlib import Path
from typing import Annotated

import typer

from refexp.errors import InputError
from refexp.experiments.starter.dataset import assemble_dataset
from refexp.progress import console
from refexp.project_files import get_project_root
from refexp.stages.prepare import save_dataset

_NATURAL_PATH = get_project_root() / "annotations" / "natural.json"


def write_starter_dataset(
    data_directory: Path,
    output_directory: Annotated[Path, typer.Option("--out", metavar="DIR")],
    natural_path: Annotated[Path, typer.Option("--natural", metavar="FILE")] = _NATURAL_PATH,
) -> None:
    """Merge the starter's inputs into a prepared dataset for `refexp train`."""
    try:
        dataset = assemble_dataset(data_directory, natural_path)
    except InputError as error:
        console.print(f"error: {error}")
        raise typer.Exit(2) from None
    save_dataset(dataset, output_directory)
    for reason, count in dataset.dropped.items():
        console.print(f"left out: {reason.replace('_', ' ')} ({count:,})")


if __name__ == "__main__":
    typer.run(write_starter_dataset)
