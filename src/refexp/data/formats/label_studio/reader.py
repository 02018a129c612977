"""Reads Label Studio's JSON export."""

from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from refexp.data.formats.common import DatasetBuilder, MutableRecord
from refexp.data.formats.common.locating import get_default_image_directories, get_image_directories
from refexp.data.formats.common.values import (
    normalize_category,
    normalize_id,
    parse_phrases,
)
from refexp.data.formats.common.walking import IMAGE_SUFFIXES
from refexp.data.formats.label_studio.shapes import LABEL_KEYS, SHAPE_TYPES, parse_shape
from refexp.data.formats.label_studio.writer import NEEDS_REVIEW
from refexp.data.problems import Problem
from refexp.errors import InputError
from refexp.images import has_transposing_orientation, read_image_size
from refexp.records import Region


def _load_tasks(path: Path, builder: DatasetBuilder) -> list[Any]:
    document = builder.read_json(path)
    return document if isinstance(document, list) else [document]


def detect_dataset(path: Path, builder: DatasetBuilder) -> bool:
    tasks = [
        task for task in _load_tasks(path, builder) if isinstance(task, dict) and "data" in task
    ]
    has_labels = any("annotations" in task or "predictions" in task for task in tasks)
    return has_labels or (bool(tasks) and builder.is_input_path(path))


def read_dataset(path: Path, builder: DatasetBuilder) -> None:
    tasks, file = _load_tasks(path, builder), builder.format_path(path)
    # Predictions are read only if no task has a human annotation.
    has_annotations = any(isinstance(task, dict) and task.get("annotations") for task in tasks)
    if not has_annotations and any(
        isinstance(task, dict) and _get_predictions(task) for task in tasks
    ):
        builder.add_warning(
            file, "no task has annotations, so the model-labelled predictions are used"
        )
    text_areas: set[str] = set()
    image_tags = _find_image_tags(tasks)
    for index, task in enumerate(tasks):
        origin = f"{file}, tasks[{index}]"
        with builder.catch_errors(origin):
            versions = (
                (task.get("annotations") or []) if has_annotations else _get_predictions(task)
            )
            active_versions = [version for version in versions if not version.get("was_cancelled")]
            if not active_versions and (versions or has_annotations):
                builder.dropped["cancelled_tasks" if versions else "tasks_not_yet_reviewed"] += 1
                continue
            results = (
                _select_annotation(active_versions, builder)["result"] if active_versions else []
            )
            images = _group_by_image(task["data"], results, image_tags)
            for url, image_results in images:
                record = _create_record(task, url, len(images) == 1, path, origin, builder)
                record.complete &= bool(active_versions)
                _set_size(image_results, record, builder)
                text_areas |= _read_results(image_results, task, has_annotations, record, builder)
                builder.add_record(record)
    field = builder.config.phrase_field
    if field not in text_areas if field else len(text_areas) > 1:
        message = f"the text areas on boxes are {sorted(text_areas)}"
        hint = "Set prepare.phrase_field to the one that holds the phrases"
        builder.problems.append(Problem(file, message, hint))


def _get_predictions(task: dict[str, Any]) -> list[Any]:
    """Return the task's predictions, skipping entries that are only an id."""
    return [entry for entry in task.get("predictions") or [] if isinstance(entry, dict)]


def _select_annotation(versions: list[Any], builder: DatasetBuilder) -> Any:
    """Return the ground truth or latest annotation. Merging would duplicate each object."""
    if len(versions) > 1:
        builder.dropped["other_annotations_of_a_task"] += len(versions) - 1
    return max(
        reversed(versions), key=lambda v: (bool(v.get("ground_truth")), v.get("updated_at") or "")
    )


def _find_image_tags(tasks: list[Any]) -> set[str]:
    """Return the names of the <Image> tags that any task has a shape on."""
    tags: set[str] = set()
    for task in tasks:
        with suppress(AttributeError, KeyError, TypeError):  # reading the task reports it
            for version in [*(task.get("annotations") or []), *_get_predictions(task)]:
                shapes = (result for result in version["result"] if result["type"] in SHAPE_TYPES)
                tags.update(shape["to_name"] for shape in shapes if "to_name" in shape)
    return tags


def _group_by_image(
    data: dict[str, Any], results: list[Any], image_tags: set[str]
) -> list[tuple[str, list[Any]]]:
    """Return each image URL of a task with its results.

    The export lacks the labeling config, so with several <Image> tags, each must be named like
    its field in `data`.
    """
    fields = sorted(tag for tag in image_tags if data.get(tag))
    if len(image_tags) > 1 and fields and len({*fields, *_list_image_fields(data)}) > 1:
        tags = {result.get("to_name") for result in results if result["type"] in SHAPE_TYPES}
        if unknown_tags := tags - {*fields, None}:
            raise _build_unknown_tag_error(unknown_tags)
        by_field = {tag: [r for r in results if r.get("to_name", tag) == tag] for tag in fields}
    else:
        if len(tags := {r.get("to_name") for r in results} & image_tags) > 1:
            raise _build_unknown_tag_error(tags)
        by_field = {fields[0] if fields else _find_image_field(data): results}
    images = []
    for field, field_results in by_field.items():
        urls = data[field] if isinstance(data[field], list) else [data[field]]  # `valueList`
        for result in field_results:
            if not 0 <= (index := result.get("item_index") or 0) < len(urls):
                raise InputError(f"`item_index` is {index}, but `{field}` has {len(urls)} images")
        images += [
            (url, [result for result in field_results if (result.get("item_index") or 0) == index])
            for index, url in enumerate(urls)
        ]
    return images


def _build_unknown_tag_error(tags: set[str]) -> InputError:
    return InputError(
        f"the task has several images, and `data` has no field for {sorted(tags)}. "
        "Give each field the name of its <Image> tag"
    )


def _list_image_fields(data: dict[str, Any]) -> list[str]:
    return [
        field
        for field, value in data.items()
        for url in (value[:1] if isinstance(value, list) else [value])
        if isinstance(url, str) and url.lower().endswith(IMAGE_SUFFIXES)
    ]


def _find_image_field(data: dict[str, Any]) -> str:
    if data.get("image"):
        return "image"
    fields = _list_image_fields(data)
    if len(fields) != 1:
        raise InputError(
            f"the task's `data` should have one image, or a field named `image`; it has {fields}"
        )
    return fields[0]


def _create_record(
    task: Any, url: str, is_only_image: bool, path: Path, origin: str, builder: DatasetBuilder
) -> MutableRecord:
    data = task["data"]
    directories = get_image_directories(data, path, get_default_image_directories(path))
    # Written by `refexp label`; stale if the export was moved.
    name = data.get("image_name") if is_only_image else None
    location = builder.locate(
        name if name and (directories[0] / name).is_file() else url, directories, origin
    )
    image_id = normalize_id(data.get("image_id", task.get("id"))) if is_only_image else None
    return MutableRecord(*location, origin, image_id=image_id, url=url).apply_metadata(data)


def _set_size(results: list[Any], record: MutableRecord, builder: DatasetBuilder) -> None:
    """Set `record.size` from the image, because a pasted region keeps its source image's size."""
    sizes = Counter(
        (int(result["original_width"]), int(result["original_height"]))
        for result in results
        if result.get("original_width")
    )
    record.size = sizes.most_common(1)[0][0] if sizes else None
    with suppress(InputError):  # the image checks report an unreadable image
        width, height = size = read_image_size(record.image)
        if sizes.keys() == {(height, width)} and has_transposing_orientation(record.image):
            return  # drawn before the EXIF rotation, which the size check reports
        if record.size and size not in sizes:
            message = f"the regions were drawn on {record.size[0]} x {record.size[1]} pixels"
            hint = "They are scaled to it; check that it is the right image"
            builder.add_warning(
                record.origin, f"{message}, but {record.name} is {width} x {height}", hint
            )
        record.size = size


def _read_results(
    results: list[Any],
    task: Any,
    has_annotations: bool,
    record: MutableRecord,
    builder: DatasetBuilder,
) -> set[str]:
    """Add the regions and their phrases; return the names of their text areas."""
    by_id = defaultdict(list)
    for index, result in enumerate(results):
        by_id[result.get("id") or index].append(result)
    text_areas = set()
    for region_id, parts in by_id.items():
        origin = f"{record.origin}, region {region_id}"
        with builder.catch_errors(origin):
            shape = next((part for part in parts if part["type"] in SHAPE_TYPES), None)
            text_results = [part for part in parts if part["type"] == "textarea"]
            if shape is None:
                is_drawn = any("original_width" in part for part in parts)
                if text_results or is_drawn:
                    builder.dropped["results_without_a_rectangle"] += 1
                # A keypoint with a `parentID` belongs to an object that is listed.
                record.complete &= not is_drawn or any(part.get("parentID") for part in parts)
                continue
            box, mask = parse_shape(shape, record.get_size())
            labels = _collect_values(parts, *LABEL_KEYS)
            category = normalize_category(labels[0]) if labels else None
            source_id = normalize_id((shape.get("meta") or {}).get("source_id", shape.get("id")))
            record.regions.append(Region(box, category, source_id, origin=origin, mask=mask))
            for text_result in text_results:
                text_areas.add(text_result["from_name"])
                if builder.config.phrase_field in (None, text_result["from_name"]):
                    metadata = _get_phrase_metadata(text_result, task, has_annotations)
                    metadata["needs_review"] = NEEDS_REVIEW in _collect_values(parts, "choices")
                    texts = parse_phrases(text_result["value"]["text"])
                    builder.add_phrases(record, texts, [len(record.regions) - 1], origin, metadata)
    return text_areas


def _collect_values(parts: list[Any], *keys: str) -> list[Any]:
    return [item for part in parts for key in keys for item in part["value"].get(key) or []]


def _get_phrase_metadata(text_result: Any, task: Any, has_annotations: bool) -> dict[str, Any]:
    """Return the `add_phrases` metadata that identifies the model-written texts."""
    if "model_phrases" in task["data"]:
        model_phrase = task["data"]["model_phrases"].get(text_result.get("id"), "")
    elif not has_annotations or text_result.get("origin") == "prediction":
        model_phrase = None
    else:
        predicted = [result for version in _get_predictions(task) for result in version["result"]]
        model_phrase = _collect_values(
            [r for r in predicted if r.get("id") == text_result.get("id")], "text"
        )
        if not model_phrase:
            return {}
    return {"labelled_by": "model", "model_phrase": model_phrase}
