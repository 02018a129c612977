import csv
import json
import os
import pickle
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO

from refexp import InputError, limits
from refexp.labelling.journal import get_journal_path
from tests.data import samples
from tests.data.samples import dump_json, read_dataset, write_image
from tests.labelling.scripted import ScriptedModel, run

OUTPUTS = {
    "csv": "labels.csv",
    "coco": "labels.json",
    "odvg": "labels.jsonl",
    "refer": "labels",
    "label-studio": "labels.json",
}


def list_phrase_boxes(dataset, by_model):
    return sorted(
        (p.text, [r.regions[target].box for target in p.targets])
        for r in dataset.records
        for p in r.phrases
        if p.model_labelled == by_model
    )


def list_objects(dataset):
    return [
        (r.image.read_bytes(), r.split, r.image_id, [(g.box, g.category, g.id) for g in r.regions])
        for r in dataset.records
    ]


@pytest.mark.parametrize("write", samples.SAMPLE_WRITERS)
@pytest.mark.parametrize("format", OUTPUTS)
def test_each_input_format_round_trips_through_each_output_format(write, format, tmp_path):
    data, output_path = write(tmp_path / "in"), tmp_path / "out/far" / OUTPUTS[format]

    summary = run(data, output_path, format)

    before, after = read_dataset(data), read_dataset(output_path)
    assert list_objects(after) == list_objects(before)
    assert list_phrase_boxes(after, by_model=False) == list_phrase_boxes(before, by_model=False)
    unambiguous_boxes = [record.regions[0].box for record in before.records]
    assert list_phrase_boxes(after, by_model=True) == sorted(
        (f"at {box[0]}", [box]) for box in unambiguous_boxes
    )
    assert after.dropped == {"phrases_that_need_review": 2}
    assert [r.complete for r in after.records] == [r.complete for r in before.records]
    assert format == "csv" or [record.id for record in after.records] == ["a.png", "b.png", "c.png"]
    assert (summary.images, summary.phrases, summary.needs_review) == (3, 5, 2)
    assert not list(output_path.parent.glob(".*"))


def test_a_trained_model_labels_given_and_proposed_boxes(tiny_model, tmp_path):
    (tmp_path / "scenes.yaml").write_text("{train: 1, val: 1, test: 1}")
    run(tmp_path / "scenes.yaml", tmp_path / "given.csv", model=tiny_model)
    run(tmp_path / "given-images", tmp_path / "proposed.json", model=tiny_model)

    for name in ("given.csv", "proposed.json"):
        path = tmp_path / name
        path.write_text(path.read_text().replace("needs_review", "reviewed"))
        records = read_dataset(path).records
        assert len(records) == 3 and any(record.phrases for record in records)
        for record in records:
            boxes = [region.box for region in record.regions] if name == "given.csv" else None
            labels = boxes and [region.category for region in record.regions]
            descriptions = tiny_model.encode(record.image, boxes=boxes, labels=labels).describe()
            generated = [phrase for phrase in record.phrases if phrase.model_labelled]
            written = [(record.regions[p.target].box, p.text) for p in generated]
            assert sorted(written) == sorted((tuple(d.box), d.text) for d in descriptions)


@pytest.mark.parametrize("format", OUTPUTS)
def test_a_box_that_gets_no_phrase_is_kept_for_review(format, tmp_path):
    blank = SimpleNamespace(describe=lambda style: [])
    empty_model = SimpleNamespace(id="silent", encode=lambda *_, **__: blank)
    data, output_path = samples.write_csv(tmp_path), tmp_path / OUTPUTS[format]

    summary = run(data, output_path, format, empty_model)

    assert (summary.phrases, summary.needs_review) == (0, 5)
    assert list_objects(read_dataset(output_path)) == list_objects(read_dataset(data))


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    text=st.text("=+-@'\",;\n\r\t é<a1", min_size=1, max_size=6).map(str.strip).filter(bool)
    | st.sampled_from(["nan", "'None", "['a', 'b']", "[a, b]"]),
    name=st.sampled_from(["labels.csv", "labels.tsv"]),
)
def test_any_phrase_stays_text_in_a_table(text, name, tmp_path_factory):
    directory = tmp_path_factory.mktemp("table")
    write_image(directory / "=a.png", 0)

    run(directory, directory / name, model=ScriptedModel(text))

    with (directory / name).open(encoding="utf-8", newline="") as file:
        [_, row] = csv.reader(file, delimiter="," if name.endswith("csv") else "\t")
    assert not any(cell.startswith(tuple("=+-@")) for cell in row)
    [record] = read_dataset(directory / name).records
    assert (record.id, record.phrases[0].text) == ("=a.png", text)


def test_pycocotools_loads_the_users_ids_and_the_review_marks(tmp_path):
    document = samples.build_coco_document()
    document["annotations"][2]["iscrowd"] = 1
    run(samples.dump_json(samples.write_coco(tmp_path), document), tmp_path / "out.json")

    coco = COCO(tmp_path / "out.json")

    for given_entry in document["annotations"]:
        written = coco.anns[given_entry["id"]]
        assert written["bbox"] == pytest.approx(given_entry["bbox"])
        assert all(written[key] == given_entry[key] for key in ("image_id", "category_id"))
    assert {n for n, entry in coco.anns.items() if entry["needs_review"]} == {100, 102, 104}
    assert "model-labelled" in coco.dataset["info"]["description"]


def test_outputs_have_the_fields_that_external_tools_require(tmp_path):
    data = samples.write_label_studio(tmp_path)
    for format in ("odvg", "refer", "label-studio"):
        run(data, tmp_path / OUTPUTS[format], format)

    grounding = json.loads((tmp_path / "labels.jsonl").read_text().split("\n")[0])["grounding"]
    spans = [region["tokens_positive"][0] for region in grounding["regions"]]
    assert [grounding["caption"][start:end] for start, end in spans] == [
        *("at 10.0", "at 90.5", "right mug", "café mug, blue", "left mug")
    ]
    refs = pickle.loads((tmp_path / "labels/refs(refexp).p").read_bytes())
    assert [ref["ref_id"] for ref in refs] == [0, 1, 2, 3, 4]
    assert refs[1]["sentences"][0]["tokens"] == ["at", "90", "5"]
    task = json.loads((tmp_path / "labels.json").read_text())[0]
    assert task["data"]["image"] == "/data/upload/7/0a1b2c3d-a.png"
    assert [r["id"] for r in task["predictions"][0]["result"] if r["type"] == "choices"] == ["r0"]


def test_image_directory_gets_proposed_boxes_and_reports_bad_images(tmp_path):
    write_image(tmp_path / "deep/a.PNG", 0)
    (tmp_path / "cut.png").write_bytes((tmp_path / "deep/a.PNG").read_bytes()[:200])
    for name in ("page.jpg", "._a.png", "notes.txt"):
        (tmp_path / name).write_text("<html>")

    summary = run(tmp_path, tmp_path / "labels.csv")

    assert sorted(problem.origin for problem in summary.skipped) == ["cut.png", "page.jpg"]
    [record] = read_dataset(tmp_path / "labels.csv").records
    assert (record.id, record.regions[0].box) == ("deep/a.PNG", (1, 2, 30.1235, 40))


def test_an_image_of_another_size_than_its_labels_is_skipped(tmp_path):
    data = samples.write_coco(tmp_path)
    write_image(tmp_path / "images/b.png", 1, (80, 60))
    [problem] = run(data, tmp_path / "labels.csv").skipped
    assert "b.png is 80 x 60" in problem.message


def test_image_with_more_new_categories_than_the_call_limit_is_labeled(
    tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "NEW_WORDS", 2)
    image, names = write_image(tmp_path / "a.png", 0), ["zorb", "quax", "blim"]
    boxes = [[40 * index, 10, 40 * index + 30, 50] for index in range(3)]
    rows = [f"a.png,{x},{y},30,40,{name}" for (x, y, *_), name in zip(boxes, names, strict=True)]
    (tmp_path / "d.csv").write_text("\n".join(["image,x,y,w,h,category", *rows]))

    summary = run(tmp_path / "d.csv", tmp_path / "labels.csv", model=tiny_model)

    assert (summary.phrases, summary.skipped) == (3, [])
    with pytest.raises(InputError, match="limit of 2"):
        tiny_model.encode(image, boxes, names).find_all(names)


def test_overlong_category_stops_the_run_before_inference(tmp_path):
    data = samples.write_csv(tmp_path)
    data.write_text(data.read_text("utf-8").replace("bottle", "x" * 501), "utf-8")
    with pytest.raises(InputError, match=r"row 5: .*501 characters, over the limit of 500"):
        run(data, tmp_path / "labels.csv", model=ScriptedModel(stop_after=0))


def test_bad_boxes_stop_the_run_before_any_work(tmp_path):
    data = samples.write_csv(tmp_path)
    data.write_text(data.read_text("utf-8").replace("5,5,50,115", "0.1,0.1,0.5,0.9"), "utf-8")
    with pytest.raises(InputError, match=r"row 5: .*normalised"):
        run(data, tmp_path / "labels.csv", model=ScriptedModel(stop_after=0))


@pytest.mark.parametrize(("change", "recomputed_count"), [(None, 1), ("image", 2), ("model", 3)])
def test_an_interrupted_run_resumes_with_what_is_still_valid(change, recomputed_count, tmp_path):
    data, output_path = samples.write_csv(tmp_path), tmp_path / "labels.csv"
    with pytest.raises(KeyboardInterrupt):
        run(data, output_path, model=ScriptedModel(stop_after=2))
    assert not output_path.exists()
    with get_journal_path(output_path).open("ab") as file:
        file.write(b'abc [{"ind')  # A line truncated by a kill.
    if change == "image":
        write_image(tmp_path / "a.png", 99)
    model = ScriptedModel(id="newer" if change == "model" else "scripted")

    summary = run(data, output_path, model=model)

    assert (model.calls, summary.resumed) == (recomputed_count, 3 - recomputed_count)
    run(data, tmp_path / "whole.csv", model=model)
    assert output_path.read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_the_input_is_never_overwritten(tmp_path):
    table, refer = samples.write_csv(tmp_path / "t"), samples.write_refer(tmp_path / "r")
    (tmp_path / "link.csv").symlink_to(table)
    run(table, tmp_path / "own")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    for data, output_path in [
        (table, table),
        (table, tmp_path / "link.csv"),
        (table, table.parent),
        (refer, refer / "instances.json"),
        (refer.parent, refer / "instances.json"),
        (refer.parent, refer.parent / "more"),
        (tmp_path / "own", tmp_path / "own"),
    ]:
        with pytest.raises(InputError, match=r"the input|other files"):
            run(data, output_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("name", "format", "cause"),
    [("a.xml", None, "implies no format"), ("a.csv", "voc", "unknown"), ("a.csv", "coco", ".json")],
)
def test_invalid_format_is_rejected(name, format, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        run(samples.write_csv(tmp_path), tmp_path / name, format)


def test_categories_are_passed_as_labels(tmp_path):
    run(samples.write_coco(tmp_path), tmp_path / "labels.csv", model=(model := ScriptedModel()))
    assert model.labels == ["mug", "box"]


def edit_phrase(output_path, old, new):
    """Edit the phrase as a reviewer would, leaving `model_phrase` unchanged."""
    text = output_path.read_text("utf-8")
    if '"model_phrases"' in text:
        output_path.write_text(text.replace(f'"text": ["{old}"', f'"text": ["{new}"'), "utf-8")
    else:
        key = '"phrase": "' if '"phrase"' in text else ","
        output_path.write_text(text.replace(key + old, key + new, 1), "utf-8")


@pytest.mark.parametrize("format", OUTPUTS)
def test_only_unedited_output_is_replaced_without_overwrite(format, tmp_path):
    data, output_path = samples.write_csv(tmp_path / "in"), tmp_path / OUTPUTS[format]
    run(data, output_path, format)
    run(data, output_path, format, ScriptedModel("newer", id="other"))
    file = output_path / "refs(refexp).p" if format == "refer" else output_path
    corrected = file.read_bytes().replace(b"newer", b"mine!", 1)
    file.write_bytes(corrected)

    with pytest.raises(InputError, match="--overwrite"):
        run(data, output_path, format, ScriptedModel(stop_after=0))
    assert file.read_bytes() == corrected
    run(data, output_path, format, overwrite=True)
    assert b"mine!" not in file.read_bytes()


def test_a_correction_made_during_the_run_survives_it(tmp_path):
    data, output_path = samples.write_csv(tmp_path), tmp_path / "labels.csv"
    run(data, output_path)

    class Slow(ScriptedModel):
        def encode(self, *arguments, **options):
            output_path.write_text("mine")
            return super().encode(*arguments, **options)

    with pytest.raises(InputError, match="--overwrite"):
        run(data, output_path, model=Slow())
    assert output_path.read_text() == "mine"
    assert run(data, output_path, overwrite=True).resumed == 3


@pytest.mark.parametrize("format", ["csv", "coco", "odvg", "label-studio"])
def test_corrected_phrase_counts_as_human_despite_review_flag(format, tmp_path):
    output_path = tmp_path / OUTPUTS[format]
    run(samples.write_csv(tmp_path), output_path, format)
    edit_phrase(output_path, "at 90.5", "the chipped one")

    dataset = read_dataset(output_path)

    assert ("the chipped one", [(90.5, 10, 150, 70.25)]) in list_phrase_boxes(
        dataset, by_model=False
    )
    assert dataset.dropped == {"phrases_that_need_review": 1}


def test_relabeling_replaces_model_phrases_and_keeps_human_phrases(tmp_path):
    data = samples.write_csv(tmp_path)
    run(data, tmp_path / "one.json", model=ScriptedModel("left mug", has_ambiguous=False))

    summary = run(tmp_path / "one.json", tmp_path / "two.json")

    assert summary.left_out == {"earlier model-labelled phrases": 5}
    assert list_phrase_boxes(read_dataset(tmp_path / "two.json"), False) == list_phrase_boxes(
        read_dataset(data), False
    )


@pytest.mark.parametrize(
    ("format", "dropped"),
    [
        ("csv", set()),
        ("odvg", {"no target"}),
        ("coco", {"no target", "several targets"}),
    ],
)
def test_phrases_with_no_target_or_several_are_kept_or_counted(format, dropped, tmp_path):
    write_image(tmp_path / "a.png", 0)
    rows = ["image,x,y,w,h,phrase,phrase_id", "a.png,1,2,9,9,mugs,1", "a.png,20,2,9,9,mugs,1"]
    (tmp_path / "d.csv").write_text("\n".join([*rows, "a.png,,,,,cat,"]))

    summary = run(tmp_path / "d.csv", tmp_path / OUTPUTS[format], format)

    given = {
        "no target": ("cat", []),
        "several targets": ("mugs", [(1, 2, 10, 11), (20, 2, 29, 11)]),
    }
    kept = [phrase for reason, phrase in given.items() if reason not in dropped]
    assert list_phrase_boxes(read_dataset(tmp_path / OUTPUTS[format]), by_model=False) == kept
    assert summary.left_out == {f"phrases with {reason}": 1 for reason in dropped}


def test_masks_captions_and_licenses_are_kept_or_counted(tmp_path):
    data = samples.write_coco_with_metadata(tmp_path)

    assert run(data, tmp_path / "out.json").left_out == {"the fields notes": 1}
    summary = run(data, tmp_path / "out.csv")

    before, after = COCO(data), COCO(tmp_path / "out.json")
    for number in (100, 101):
        mask = before.annToMask(before.anns[number])
        assert mask.any() and (after.annToMask(after.anns[number]) == mask).all()
    [license_entry] = after.dataset["licenses"]
    assert (license_entry["name"], license_entry["id"]) == ("CC BY 4.0", after.imgs[1]["license"])
    assert (after.imgs[1]["captions"], after.imgs[1]["flickr_url"]) == (["A shelf."], "x.org/b")
    assert summary.left_out == {"masks": 2, "captions": 1, "licences": 1, "the fields notes": 1}
    assert "masks (2)" in str(summary)


def test_no_odvg_line_lacks_regions_and_no_region_lacks_words(tmp_path):
    document = samples.build_coco_document()
    del document["annotations"][2]
    data = dump_json(samples.write_coco(tmp_path), document)
    data.write_text(data.read_text().replace('["left mug"]', "[]"))

    summary = run(data, tmp_path / "out.jsonl", model=ScriptedModel(""))

    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    assert [[r["phrase"] for r in line["grounding"]["regions"]] for line in lines] == [
        ["right mug", "café mug, blue"],
        ["19", "NA"],
    ]
    assert summary.left_out == {"images without a phrase": 1}


def test_label_studio_urls_are_relative_to_the_storage_parent(tmp_path, capsys):
    write_image(tmp_path / "my photos/a & b.png", 0)
    run(tmp_path / "my photos", tmp_path / "tasks.json", "label-studio")

    [task] = json.loads((tmp_path / "tasks.json").read_text())
    assert task["data"]["image"] == "/data/local-files/?d=my%20photos/a%20%26%20b.png"
    assert f"root is {tmp_path} and" in capsys.readouterr().err


def test_symlinked_directories_are_labeled_once(tmp_path):
    write_image(tmp_path / "photos/a.png", 0), write_image(tmp_path / "disk/b.png", 1)
    for name, target in (("more", "disk"), ("same", "disk"), ("loop", "photos"), ("up", ".")):
        (tmp_path / "photos" / name).symlink_to(tmp_path / target)

    for _ in range(2):  # The second run has its previous output inside the input directory.
        run(tmp_path / "photos", tmp_path / "photos/labels.csv")
        write_image(tmp_path / "photos/c.png", 2)

    records = read_dataset(tmp_path / "photos/labels.csv").records
    assert [record.id for record in records] == ["a.png", "c.png", "more/b.png"]


@pytest.mark.parametrize("format", OUTPUTS)
def test_a_file_name_that_is_not_utf_8(format, tmp_path):
    image = write_image(tmp_path / "photos" / os.fsdecode(b"caf\xe9.png"), 0)

    run(tmp_path / "photos", tmp_path / OUTPUTS[format], format)

    [record] = read_dataset(tmp_path / OUTPUTS[format]).records
    assert record.image.read_bytes() == image.read_bytes() and record.id.endswith("caf%E9.png")


def test_another_source_of_boxes_does_not_resume(tmp_path):
    samples.write_sample_images(tmp_path / "photos")
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "photos", tmp_path / "labels.csv", model=ScriptedModel(stop_after=2))
    model = ScriptedModel()
    model.candidates = "proposals"

    assert run(tmp_path / "photos", tmp_path / "labels.csv", model=model).resumed == 0


BLOCKING_SCRIPT = """
import sys, types, pathlib
from refexp.config.data import PrepareConfig
from refexp.labelling.label import label
model = types.SimpleNamespace(id="m", encode=lambda *_, **__: input("working\\n"))
label(model, PrepareConfig(data=sys.argv[1]), pathlib.Path(sys.argv[2]))
"""


def test_a_second_run_stops_at_once_and_a_killed_one_leaves_no_lock(tmp_path):
    data, output_path = samples.write_csv(tmp_path), tmp_path / "labels.csv"
    command = [sys.executable, "-c", BLOCKING_SCRIPT, data, output_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        assert first.stdout.readline() == b"working\n"
        for _ in range(2):
            with pytest.raises(InputError, match="another refexp is working on"):
                run(data, output_path)
        first.send_signal(signal.SIGKILL)

    assert run(data, output_path).images == 3
