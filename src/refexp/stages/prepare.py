"""Read the user's data into the prepared dataset that later stages open."""

from pathlib import Path

from refexp.config.data import PrepareConfig
from refexp.data.dataset import Dataset, write_dataset
from refexp.data.reading import read_data
from refexp.progress import console


def prepare(config: PrepareConfig, *, output_directory: Path) -> None:
    save_dataset(read_data(config), output_directory)


def save_dataset(dataset: Dataset, output_directory: Path) -> None:
    """Write `dataset`, and print the size of each split."""
    write_dataset(dataset, output_directory)
    counts = dataset.summarize_splits()
    for name in dataset.splits:
        split = counts[name]
        sizes = (f"{split[unit]:,} {unit}" for unit in ("images", "objects", "phrases"))
        console.print(f"{name}: {', '.join(sizes)}")
