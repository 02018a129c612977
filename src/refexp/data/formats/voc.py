"""Pascal VOC: an XML file for each image, with boxes as pixel corners."""

from pathlib import Path
from xml.etree.ElementTree import Element

from refexp.data.formats.common import DatasetBuilder, Format, MutableRecord
from refexp.data.formats.common.geometry import rotate_box
from refexp.data.formats.common.markup import parse_xml
from refexp.data.formats.common.split_lists import apply_split_lists
from refexp.data.formats.common.values import (
    PHRASE_FIELD,
    is_true,
    normalize_category,
    parse_image_size,
    parse_path_split,
    parse_phrases,
    parse_xyxy,
)
from refexp.data.formats.common.walking import walk_files
from refexp.errors import InputError
from refexp.records import Region


def _list_xml_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for file in walk_files(path) if file.suffix.lower() == ".xml"]


def _detect(path: Path, builder: DatasetBuilder) -> bool:
    """Accept an `Annotations` directory, or one XML file as labelImg and Roboflow write."""
    if path.is_dir() and path.name.lower() != "annotations":
        return False
    return any(parse_xml(file, builder).tag == "annotation" for file in _list_xml_files(path)[:1])


def _read(path: Path, builder: DatasetBuilder) -> None:
    directory = path if path.is_dir() else path.parent
    root = directory / ".." if directory.is_symlink() or not directory.name else directory.parent
    directories = [directory, root / "JPEGImages", root / "images", directory / "images"]
    splits = {
        file: parse_path_split(file.relative_to(directory).parts[:-1])
        for file in _list_xml_files(path)
    }
    if path.is_dir():
        splits = apply_split_lists(root, splits, builder)
    has_difficult_objects = False
    for file, split in splits.items():
        with builder.catch_errors(origin := builder.format_path(file)):
            document = parse_xml(file, builder)
            location = builder.locator.locate_for_annotation(
                file, directory, document.findtext("filename", ""), directories, origin
            )
            size = {
                key: document.findtext(f"size/{key}", "").strip() for key in ("width", "height")
            }
            record = MutableRecord(*location, origin, split, parse_image_size(size))
            for index, entry in enumerate(document.findall("object"), start=1):
                with builder.catch_errors(object_origin := f"{origin}, object {index}"):
                    _read_object(entry, record, object_origin, builder)
            has_difficult_objects |= any(region.crowd for region in record.regions)
            builder.add_record(record)
    if has_difficult_objects and builder.config.crowds != "objects":
        message = "objects marked `difficult` are read as crowds, so they are not trained on"
        builder.add_warning("", message, "To use them, set prepare.crowds=objects")


def _read_object(
    entry: Element, record: MutableRecord, origin: str, builder: DatasetBuilder
) -> None:
    if entry.find("bndbox") is None:
        raise InputError("the object has no `bndbox`")
    # CVAT keeps a box's rotation, and the fields that its users define, as attributes.
    fields = {child.tag: child.text for child in entry}
    fields |= {a.findtext("name", ""): a.findtext("value") for a in entry.iterfind("attributes/*")}
    box = parse_xyxy([entry.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")])
    box = rotate_box(box, float(fields.get("rotation") or 0))
    texts = parse_phrases(fields.get(builder.config.phrase_field or PHRASE_FIELD))
    # VOC's evaluation counts a difficult object neither as a miss nor as a false positive.
    is_ignored = is_true(entry.findtext("difficult")) and not texts
    category = normalize_category(entry.findtext("name"))
    record.regions.append(Region(box, category, crowd=is_ignored, origin=origin))
    builder.add_phrases(record, texts, [len(record.regions) - 1], origin)


FORMAT = Format(
    "voc",
    "Pascal VOC (XML with an `annotation`)",
    ("", ".xml"),
    _detect,
    _read,
    is_per_image=True,
)
