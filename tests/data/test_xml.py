"""How VOC and CVAT files are decoded, matched to images, and split."""

import pytest

from refexp import InputError
from tests.data.samples import (
    build_voc_xml,
    dump_json,
    format_problems,
    list_splits,
    read_as_annotated,
    write_image,
    write_text,
)

OBJECTS = [((10, 20, 60, 80), "mug", [])]
CVAT_BOX = '<box label="{}" xtl="10" ytl="20" xbr="60" ybr="80"/>'


def write_cvat(directory, images):
    elements = (f"<image {attributes}>{CVAT_BOX.format('mug')}</image>" for attributes in images)
    return write_text(directory / "d.xml", f"<annotations>{''.join(elements)}</annotations>")


@pytest.mark.parametrize("declaration", ["", '<?xml version="1.0" encoding="{}"?>'])
@pytest.mark.parametrize(("encoding", "category"), [("shift_jis", "湯呑"), ("cp1252", "thé")])
@pytest.mark.parametrize("is_voc", [True, False])
def test_encoding_option_applies_to_xml(is_voc, encoding, category, declaration, tmp_path):
    write_image(tmp_path / "a.png", 0)
    cvat = f'<annotations><image name="a.png">{CVAT_BOX.format(category)}</image></annotations>'
    text = build_voc_xml("a.png", [((10, 20, 60, 80), category, [])]) if is_voc else cvat
    write_text(tmp_path / "a.xml", declaration.format(encoding) + text, encoding)

    assert read_as_annotated(tmp_path, encoding=encoding).records[0].regions[0].category == category
    if not declaration or encoding == "shift_jis":
        with pytest.raises(InputError, match=r"set prepare\.encoding"):
            read_as_annotated(tmp_path)


@pytest.mark.parametrize(
    ("reference", "images", "expected"),
    [
        ("a.webp", ["a.jpg", "a.webp"], "a.webp"),
        ("shot.png", ["a.jpg", "shot.png"], "shot.png"),
        ("stale.png", ["a.JPG"], "a.JPG"),
        ("", ["a.png"], "a.png"),
    ],
)
def test_voc_filename_wins_over_the_stem(reference, images, expected, tmp_path):
    for seed, name in enumerate(images):
        write_image(tmp_path / "JPEGImages" / name, seed)
    write_text(tmp_path / "Annotations/a.xml", build_voc_xml(reference, OBJECTS))
    assert [record.id for record in read_as_annotated(tmp_path).records] == [expected]


def test_voc_stem_that_matches_two_images_is_rejected(tmp_path):
    write_image(tmp_path / "a.jpg", 0), write_image(tmp_path / "a.png", 1)
    write_text(tmp_path / "a.xml", build_voc_xml("stale.jpg", OBJECTS))
    with pytest.raises(InputError, match=r"may be any of \['a\.jpg', 'a\.png'\]"):
        read_as_annotated(tmp_path)


@pytest.mark.parametrize(
    ("label", "lists", "line"),
    [
        ("Annotations/{}.xml", "ImageSets/Main", "{}"),
        ("Annotations/{}.xml", "ImageSets", "{}.png"),
        ("Annotations/{}.xml", ".", "JPEGImages/{0}.png Annotations/{0}.xml"),
        ("JPEGImages/{}.xml", "ImageSets/Main", "{} 1"),
        ("JPEGImages/{}.json", ".", "./JPEGImages/{}.png"),
    ],
)
def test_per_image_files_follow_split_lists(label, lists, line, tmp_path):
    root = tmp_path / "shelf"
    for seed, stem in enumerate("abcd"):
        write_image(root / f"JPEGImages/{stem}.png", seed)
        if label.endswith("xml"):
            write_text(root / label.format(stem), build_voc_xml(f"{stem}.png", OBJECTS))
        else:
            dump_json(root / label.format(stem), {"shapes": [], "imagePath": f"{stem}.png"})
    for name, stems in {"trainval": "ab", "val": "b", "test": "c"}.items():
        write_text(root / lists / f"{name}.txt", "\n".join(map(line.format, stems)))

    assert list_splits(read_as_annotated(tmp_path)) == {"a": "train", "b": "val", "c": "test"}
    assert format_problems(tmp_path) == "warning: left out: images that no split lists (1)"


@pytest.mark.parametrize("flag", [0, 1])
def test_voc_difficult_object_is_ignored_like_a_crowd(flag, tmp_path):
    write_image(tmp_path / "a.png", 0)
    write_text(
        tmp_path / "a.xml", build_voc_xml("a.png", OBJECTS, f"<difficult>{flag}</difficult>")
    )
    assert read_as_annotated(tmp_path, crowds="keep").records[0].regions[0].crowd == flag
    assert ("`difficult`" in format_problems(tmp_path)) == flag


@pytest.mark.parametrize(
    ("reference", "name"),
    [("frame_000007", "frame_000007.PNG"), ("cam.2/t0.5", "cam.2/t0.5.jpg"), ("a.JPG", "A.jpg")],
)
def test_image_is_found_without_its_suffix_or_letter_case(reference, name, tmp_path):
    image = write_image(tmp_path / "images" / name, 0)
    assert (
        read_as_annotated(write_cvat(tmp_path, [f'name="{reference}"'])).records[0].image == image
    )


@pytest.mark.parametrize("directory", ["images", "elsewhere"])
def test_cvat_subsets_may_repeat_an_image_name(directory, tmp_path):
    subsets = {"Train": "train", "Validation": "val", "night test": "test", "default": ""}
    for seed, subset in enumerate(subsets):
        write_image(tmp_path / directory / subset / "1.png", seed)
    path = write_cvat(tmp_path, [f'name="1" subset="{subset}"' for subset in subsets])
    options = {"images": tmp_path / directory} if directory != "images" else {}

    records = read_as_annotated(path, **options).records

    assert {record.image.parent.name: record.split for record in records} == subsets
    assert "the subsets ['default'] are not splits" in format_problems(path, **options)
