"""Writes Label Studio tasks, with the labels as predictions to review."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

from refexp.data.formats.common.output import (
    LabeledDataset,
    LabeledImage,
    open_output,
    write_json_list,
)
from refexp.progress import console

_REGION_ID = re.compile(r"[A-Za-z0-9_-]+")
NEEDS_REVIEW = "needs review"
_LOCAL_FILES = "/data/local-files/?d="


def write_dataset(labels: LabeledDataset, output_path: Path) -> None:
    # Label Studio serves only what is in a storage, which must lie strictly inside its root.
    directories = {
        i.directory: (labels.base_directory / i.directory).resolve() for i in labels.images()
    }
    storage = Path(os.path.commonpath(list(directories.values())))

    def get_image_url(image: LabeledImage) -> str:
        url = image.record.url
        if url and ("/" in url.removeprefix(_LOCAL_FILES)) and url != image.record.id:
            return url
        path = (directories[image.directory] / image.name).relative_to(storage.parent)
        return _LOCAL_FILES + quote(path.as_posix())

    with open_output(output_path) as file:
        write_json_list(
            file,
            (_serialize_task(i, get_image_url(i), labels.attribution) for i in labels.images()),
        )
        file.write("\n")
    if any(get_image_url(image) != image.record.url for image in labels.images()):
        console.print(
            f"For Label Studio, the document root is {storage.parent} "
            f"and the Local Files storage is {storage}"
        )


def _serialize_task(image: LabeledImage, image_url: str, attribution: str) -> dict[str, Any]:
    ids = [labeled.region.id or "" for labeled in image.regions]
    if len(set(ids)) < len(ids) or not all(map(_REGION_ID.fullmatch, ids)):
        ids = [f"box{index}" for index in range(len(ids))]
    prediction = {
        "model_version": attribution,
        # Label Studio sorts tasks by this, so the least certain can be reviewed first.
        "score": min((labeled.confidence for labeled in image.regions), default=1.0),
        "result": [
            result
            for i, region_id in enumerate(ids)
            for result in _serialize_region(image, i, region_id)
        ],
    }
    data = {
        "image": image_url,
        "image_name": image.name,
        "image_id": image.record.image_id,
        "needs_review": sum(labeled.needs_review for labeled in image.regions),
        "model_phrases": {
            region_id: image.regions[index].text for index, region_id in enumerate(ids)
        },
    }
    return {"data": data | image.fields, "predictions": [prediction]}


def _serialize_region(image: LabeledImage, index: int, region_id: str) -> list[dict[str, Any]]:
    labeled, width, height = image.regions[index], image.record.width, image.record.height
    x_min, y_min, x_max, y_max = labeled.region.box
    rectangle = {
        "x": 100 * x_min / width,
        "y": 100 * y_min / height,
        "width": 100 * (x_max - x_min) / width,
        "height": 100 * (y_max - y_min) / height,
        "rotation": 0,
    }
    values: list[tuple[str, str, str, list[Any]]] = [
        ("label", "rectanglelabels", "rectanglelabels", [labeled.region.category]),
        ("phrase", "textarea", "text", [labeled.text, *image.get_other_phrases(index)]),
    ]
    if labeled.needs_review:
        values.append(("review", "choices", "choices", [NEEDS_REVIEW]))
    source_id = labeled.region.id
    common_fields = {
        "id": region_id,
        "to_name": "image",
        "original_width": width,
        "original_height": height,
        "score": labeled.confidence,
        **({} if region_id == source_id else {"meta": {"source_id": source_id}}),
    }
    return [
        common_fields
        | {
            "from_name": name,
            "type": result_type,
            "value": rectangle | {key: [*filter(None, items)]},
        }
        for name, result_type, key, items in values
    ]
