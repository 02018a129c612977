"""Registry of the supported dataset formats."""

from refexp.data.formats import (
    coco,
    cvat,
    grounding_json,
    label_studio,
    labelme,
    odvg,
    parquet,
    refer,
    table,
    voc,
    yolo,
)
from refexp.data.scenes import recipe

# Order matters: the first format whose `detect` accepts a path reads it.
FORMATS = {
    module.FORMAT.name: module.FORMAT
    for module in (
        table,
        odvg,
        coco,
        label_studio,
        labelme,
        grounding_json,
        refer,
        parquet,
        yolo,
        voc,
        cvat,
        recipe,
    )
}
