import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refexp.config.data import PrepareConfig
from refexp.data.checks.boxes import check_record_boxes
from refexp.data.formats.common import DatasetBuilder
from refexp.data.region_cleanup import clean_regions
from refexp.data.validation import check_data
from refexp.records import Phrase, Record, Region
from tests.data import samples
from tests.data.samples import dump_json, format_problems, read_dataset

BOXES = [(0, 0, 5, 5), (1, 1, 9, 9)]


def write_annotations(directory, edit):
    document = samples.build_coco_document()
    edit(document["annotations"])
    return dump_json(samples.write_coco(directory), document)


def test_repeated_annotation_becomes_one_object_with_all_phrases(tmp_path):
    def repeat(annotations):
        annotations.append(annotations[1] | {"id": 999, "phrase": "chipped mug"})

    dataset = read_dataset(write_annotations(tmp_path, repeat))

    record = dataset.records[0]
    assert [region.id for region in record.regions] == ["101", "100"]
    assert {p.text for p in record.phrases if p.targets == (0,)} == {"left mug", "chipped mug"}
    assert dataset.dropped == {"duplicate_boxes": 1}


def test_box_with_two_categories_is_kept_with_a_warning(tmp_path):
    path = write_annotations(tmp_path, lambda a: a.append(a[1] | {"id": 999, "category_id": 44}))

    assert len(read_dataset(path).records[0].regions) == 3
    assert "two categories, 'mug' and 'bottle'" in format_problems(path)


region_strategy = st.builds(
    Region,
    st.sampled_from(BOXES),
    st.sampled_from([None, "mug", "cup"]),
    mask=st.sampled_from([None, "01", "11"]),
)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(region_strategy, min_size=1, max_size=6))
def test_merging_loses_no_category_or_mask_and_leaves_no_repeat(regions):
    phrases = tuple(Phrase("it", (index,)) for index in range(len(regions)))
    record = Record("a", None, 10, 10, "train", tuple(regions), phrases)

    cleaned = clean_regions(record, DatasetBuilder(PrepareConfig()))

    assert len(set(cleaned.regions)) == len(cleaned.regions)
    for before, phrase in zip(regions, cleaned.phrases, strict=True):
        after = cleaned.regions[phrase.target]
        assert after.box == before.box
        assert before.category in (None, after.category) and before.mask in (None, after.mask)


def test_crowd_does_not_inherit_the_mask_of_an_equal_box():
    regions = (Region(BOXES[0], mask="01"), Region(BOXES[0], crowd=True))
    record = Record("a", None, 10, 10, "train", regions, ())
    assert clean_regions(record, DatasetBuilder(PrepareConfig())) == record


def test_almost_equal_boxes_of_one_category_get_a_warning():
    rows = [(100, "mug"), (100.5, "mug"), (101, "lid"), (120, "mug")]
    regions = tuple(Region((10, 10, x, 190), name, origin=str(x)) for x, name in rows)

    [problem] = check_record_boxes([Record("a", None, 200, 200, "train", regions, ())])

    assert (problem.origin, problem.severity) == ("100.5", "warning")


@pytest.mark.parametrize(
    ("indexes", "mode", "crowd_count", "expected"),
    [
        (range(5), "auto", 0, "all are read as single objects"),
        (range(5), "keep", 5, ""),
        ([0], "auto", 1, ""),
        ([2], "auto", 1, "every box of 'bottle' is a crowd"),
        ([2], "objects", 0, ""),
    ],
)
def test_crowd_modes(indexes, mode, crowd_count, expected, tmp_path):
    path = write_annotations(tmp_path, lambda a: [a[i].update(iscrowd=1) for i in indexes])

    records, problems = read_dataset(path, crowds=mode).records, format_problems(path, crowds=mode)

    assert sum(region.crowd for record in records for region in record.regions) == crowd_count
    assert expected in problems and bool(problems) == bool(expected)


def test_split_with_only_crowds_fails_validation(tmp_path):
    path = write_annotations(tmp_path, lambda a: a[2].update(iscrowd=1, phrase=[]))
    [error] = [p for p in check_data(PrepareConfig(data=path)) if p.severity == "error"]
    assert "the val split" in error.message and "crowd" in error.message
