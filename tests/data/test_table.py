import time

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from refexp import InputError
from refexp.config.data import PrepareConfig
from refexp.data.formats.table.numbers import detect_decimal_separator, parse_number
from refexp.data.validation import check_data
from tests.data.samples import list_phrases, read_dataset, write_image

HEADER = "image,x_min,y_min,x_max,y_max,phrase\n"


@pytest.fixture
def table(tmp_path):
    write_image(tmp_path / "p/a.png", 0)

    def write(text, encoding="utf-8"):
        (tmp_path / "d.csv").write_bytes(text.encode(encoding))
        return tmp_path / "d.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "p/a.png,10.5,20,60,80,thé mug",
        "\ufeffImage;X Min;Y Min;X Max;Y Max;Phrase\r\np\\a.png;10,5;20;60;80;thé mug\r\n;;;;;\r\n",
        "Shelf audit,,\n\nsep=,\n" + HEADER + '\n./p/a.png, "10,5", 20, 60, 80, thé mug ,\n',
        "phrase\tx\ty\twidth\theight\timage\nthé mug\t10.5\t20\t49.5\t60\tp/a.png\n",
        # Here width and height are the image's, as in TensorFlow's detection tables.
        "filename,width,height,xmin,ymin,xmax,ymax,text\np/a.png,160,120,10.5,20,60,80,thé mug",
        "image,width,height,x,y,w,h,phrase\np/a.png,160,120,10.5,20,49.5,60,thé mug",
        "image,w,h,x,y,width,height,phrase\np/a.png,160,120,10.5,20,49.5,60,thé mug",
        "file,w,h,bbox_x,bbox_y,bbox_w,bbox_h,text\np/a.png,160,120,10.5,20,49.5,60,thé mug",
        "image,width,height,x0,y0,x1,y1,phrase\np/a.png,160,120,10.5,20,60,80,thé mug",
        "image,width,height,x,y,x2,y2,phrase\np/a.png,160,120,10.5,20,60,80,thé mug",
        "image,x centre,y centre,w,h,phrase\np/a.png,35.25,50,49.5,60,thé mug",
        "image,x1,y1,x2,y2,x3,y3,x4,y4,text\np/a.png,30,20,60,50,30,80,10.5,50,thé mug",
    ],
)
def test_table_dialects_parse_to_same_row(table, text):
    assert list_phrases(read_dataset(table(text))) == [
        ("p/a.png", "train", "thé mug", (10.5, 20, 60, 80))
    ]


def test_encoding_option_is_applied(table):
    path = table(HEADER + "p/a.png,1,2,30,40,thé mug", "cp1252")
    assert read_dataset(path, encoding="cp1252").records[0].phrases[0].text == "thé mug"
    with pytest.raises(InputError, match="'cp99' is unknown"):
        read_dataset(path, encoding="cp99")


def test_distractors_absent_targets_and_repeated_boxes(table):
    rows = ["1,p/a.png,1,2,30,40,mug", "2,p/a.png,1.0,2,30,40,cup", "3,p/a.png,50,2,80,40,"]
    [record] = read_dataset(
        table("id," + HEADER + "\n".join([*rows, "4,p/a.png,,,,,giraffe"]))
    ).records

    assert [region.id for region in record.regions] == ["1", "3"]
    assert [(p.text, p.target) for p in record.phrases] == [
        ("mug", 0),
        ("cup", 0),
        ("giraffe", None),
    ]


def test_all_invalid_rows_are_reported(table):
    rows = {
        "p/a.png,1,2,30,,mug": "row 2: the box is incomplete",
        "p/a.png,1,2,30px,40,mug": "row 3: '30px' is not a number",
        "p/a.png,1,2,30,40,mug, left": "row 4: the row has 7 cells",
        ",1,2,30,40,mug": "row 5: the image is not named",
        "p/a.png,1,2,nan,40,mug": "row 6: 'nan' is not a number",
        "b.png,1,2,30,40,mug": "b.png does not exist",
        'p/a.png,1,2,30,40,"open\np/a.png,1,2,30,40,swallowed': "row 8: the row cannot be read",
    }
    with pytest.raises(InputError) as raised:
        read_dataset(table(HEADER + "\n".join(rows)))
    for message in rows.values():
        assert message in str(raised.value)


def test_ambiguous_thousands_separator_is_rejected(table):
    header = HEADER.replace(",", ";")
    with pytest.raises(InputError, match=r"row 2: '1\.234' may have a decimal mark"):
        read_dataset(table(header + "p/a.png;10;20;1.234;80;mug"))
    assert (
        list_phrases(read_dataset(table(header + "p/a.png;10,5;20;1.234;80;mug")))[0][3][2] == 1234
    )
    assert (
        list_phrases(read_dataset(table(header + "p/a.png;0.5;20;1.234;80;mug")))[0][3][2] == 1.234
    )


@settings(derandomize=True, max_examples=200)
@given(
    st.lists(st.floats(-99_999, 99_999), min_size=1, max_size=6),
    st.integers(1, 4),
    st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("\u202f", ","), ("'", ".")]),
)
def test_numbers_round_trip_in_any_locale(values, decimals, separators):
    english = [f"{value:,.{decimals}f}" for value in values]
    cells = [text.translate({ord(","): separators[0], ord("."): separators[1]}) for text in english]

    separator = detect_decimal_separator(cells, ";")

    assert [parse_number(cell, separator) for cell in cells] == [round(v, decimals) for v in values]


@pytest.mark.parametrize("empty", ["nan", "NaN", "N/A", "NULL", "#N/A", "None", "<NA>", "NA"])
def test_null_values_parse_as_empty(empty, table):
    rows = "p/a.png,1,2,30,40,?,?\np/a.png,?,?,?,?,giraffe,?".replace("?", empty)
    [record] = read_dataset(table(HEADER.replace("\n", ",category\n") + rows)).records

    assert [region.category for region in record.regions] == [None]
    assert [(phrase.text, phrase.targets) for phrase in record.phrases] == [("giraffe", ())]


def test_unquoted_na_in_quoted_table_is_null(table):
    header = '"' + HEADER.strip().replace(",", '","') + '"\n'
    assert list_phrases(read_dataset(table(header + '"p/a.png",1,2,30,40,NA'))) == []
    assert len(list_phrases(read_dataset(table(header + '"p/a.png",1,2,30,40,"NA"')))) == 1


@pytest.mark.parametrize(
    "cell",
    [
        """['a, b', "Al's"]""",
        """["a, b","Al's"]""",
        """['a, b'\n "Al's"]""",
        """c("a, b", "Al's")""",
    ],
)
def test_a_list_in_a_cell_is_several_phrases(cell, table):
    row = 'p/a.png,1,2,30,40,"' + cell.replace('"', '""') + '"'
    assert [phrase[2] for phrase in list_phrases(read_dataset(table(HEADER + row)))] == [
        "Al's",
        "a, b",
    ]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ('p/a.png,1,2,30,40,"[red, left]"', "row 2: .* looks like a list"),
        ('p/a.png,1,2,30,40,"tall\np/a.png,5,6,70,80,pipe 3"', "row 2: a quotation mark joins"),
    ],
)
def test_malformed_list_and_merged_rows_are_rejected(rows, message, table):
    with pytest.raises(InputError, match=message):
        read_dataset(table(HEADER + rows))


def test_a_phrase_may_have_a_line_break(table):
    assert (
        list_phrases(read_dataset(table(HEADER + 'p/a.png,1,2,30,40,"mug,\n2nd"')))[0][2]
        == "mug,\n2nd"
    )


@pytest.mark.parametrize(
    ("columns", "cells", "complete"),
    [
        ("class", "mug", True),
        ("class,phrase", "mug,left mug", False),
        ("class,phrase,complete", "mug,left mug,yes", True),
        ("class,complete", "mug,no", False),
    ],
)
def test_table_with_phrases_is_incomplete_by_default(columns, cells, complete, table):
    dataset = read_dataset(table(f"image,x,y,w,h,{columns}\np/a.png,1,2,30,40,{cells}"))
    assert dataset.records[0].complete == complete


def build_workbook(directory, **sheets):
    write_image(directory / "a.png", 0), write_image(directory / "b.png", 1)
    book = openpyxl.Workbook()
    book.active.append(["How to fill this in"])
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in (["Audit"], [], HEADER.strip().split(","), *rows):
            sheet.append(row)
    return book


def test_every_sheet_of_a_workbook_is_read(tmp_path):
    train = [["a.png", 1.234, "2,5", 30, 40, 19], [*[None] * 5, "mug"]]
    book = build_workbook(
        tmp_path, Train=train, Test=[["b.png", None, None, None, None, "giraffe"]]
    )
    for column in "ABCDE":
        book["Train"].merge_cells(f"{column}4:{column}5")
    book.save(tmp_path / "d.xlsx")

    assert list_phrases(read_dataset(tmp_path / "d.xlsx")) == [
        ("a.png", "train", "19", (1.234, 2.5, 30, 40)),
        ("a.png", "train", "mug", (1.234, 2.5, 30, 40)),
        ("b.png", "test", "giraffe", None),
    ]


def test_a_formula_without_a_value_is_not_an_empty_cell(tmp_path):
    build_workbook(tmp_path, Boxes=[["a.png", *4 * ["=1+1"], "mug"]]).save(tmp_path / "d.xlsx")
    with pytest.raises(InputError, match="sheet Boxes, row 4: a formula has no value"):
        read_dataset(tmp_path / "d.xlsx")


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("Width,Height,xmin,ymin,xmax,ymax", "80,60,5,10,30,40"),
        ("image_width,image_height,x,y,width,height", "80,60,5,10,25,30"),
        ("img_w,img_h,cx,cy,w,h", "80,60,20,25,25,30"),
        ("width,height,bbox_x,bbox_y,bbox_w,bbox_h", "80,60,5,10,25,30"),
    ],
)
def test_stated_image_size_is_kept(columns, cells, table):
    [record] = read_dataset(table(f"image,{columns},class\np/a.png,{cells},mug")).records
    assert (record.width, record.height) == (80, 60)


def test_wrong_stated_image_size_fails_validation(table):
    path = table("image,width,height,xmin,ymin,xmax,ymax,class\np/a.png,80,60,5,10,30,40,mug")
    assert "is 160 x 120, but its labels say 80 x 60" in str(check_data(PrepareConfig(data=path)))


@pytest.mark.parametrize("size", ["25,30", "26,31", ",", "0,0"])
def test_box_size_columns_are_not_the_image_size(size, table):
    path = table(f"image,xmin,ymin,xmax,ymax,width,height,class\np/a.png,5,10,30,40,{size},mug")
    [record] = read_dataset(path).records
    assert (record.width, record.height) == (160, 120)


def test_conflicting_stated_sizes_are_rejected(table):
    rows = "p/a.png,160,120,5,10,30,40\np/a.png,80,60,6,10,30,40"
    with pytest.raises(InputError, match="row 3: the image's size is 80 x 60 here"):
        read_dataset(table("image,width,height,xmin,ymin,xmax,ymax\n" + rows))


def test_reading_time_is_linear_in_boxes_per_image(table):
    def measure_seconds(box_count):
        rows = (f"p/a.png,{index / 1000:.4f},2,30,40," for index in range(box_count))
        path, start = table(HEADER + "\n".join(rows)), time.process_time()
        assert len(read_dataset(path).records[0].regions) == box_count
        return time.process_time() - start

    assert measure_seconds(16_000) < 25 * measure_seconds(2_000)  # linear is 8, quadratic 64
