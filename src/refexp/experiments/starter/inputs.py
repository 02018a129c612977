"""The files that `make starter` needs in DATA_DIRECTORY, and the source of each."""

from pathlib import Path

from refexp.errors import InputError
from refexp.progress import console

REFCOCO_DIRECTORY = "refcoco-mini"
REFCOCO_ARCHIVE = "refcoco-annotations.tar.xz"
COCO_ANNOTATIONS = "coco-extra/instances.json"
COCO_IMAGES = "coco-extra/images"
EVALUATION_DIRECTORY = "everyday"

_EVALUATION_SETS = ("photos.json", "details.json", "flickr.json", "hard.json")
_REFER_URL = "https://github.com/lichengunc/refer"
_COCO_URL = "https://cocodataset.org/#download"
_SOURCES = {
    REFCOCO_DIRECTORY: (
        f"RefCOCO, RefCOCO+ and RefCOCOg with their photographs, or a subset, from {_REFER_URL}"
    ),
    REFCOCO_ARCHIVE: f"a tar archive of the refcoco and refcoco+ directories from {_REFER_URL}",
    COCO_ANNOTATIONS: f"COCO's boxes, from {_COCO_URL}, with a `split` field on each image",
    COCO_IMAGES: f"those images from {_COCO_URL}, with each one of annotations/natural.json",
    f"{EVALUATION_DIRECTORY}/lvis-names.txt": (
        "the category names from https://www.lvisdataset.org/dataset, one category a line, "
        'with ";" between synonyms'
    ),
}


def check_inputs(data_directory: Path) -> None:
    """Raise an InputError that lists every missing input, with its source.

    Training does not need the evaluation sets, so a missing one is only a warning.
    """
    missing = [
        f"  {name}: {source}"
        for name, source in _SOURCES.items()
        if not (data_directory / name).exists()
    ]
    if missing:
        heading = f"{data_directory} lacks these inputs, which docs/starter.md describes:"
        raise InputError("\n".join([heading, *missing]))
    for name in _EVALUATION_SETS:
        if not (path := data_directory / EVALUATION_DIRECTORY / name).exists():
            console.print(f"warning: {path} is missing, so the model will not be scored on it")
