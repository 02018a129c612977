import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageChops

from refexp.cli.predict_directory import list_images
from refexp.cli.printing import print_matches
from refexp.data.dataset import open_dataset
from refexp.errors import InputError
from refexp.escaping import escape_controls
from refexp.inference.model import Model
from refexp.inference.scene import Scene
from refexp.results import Candidate, Match


@pytest.fixture
def boxes(cli, tiny_run):
    """The boxes of photo.png, also written to boxes.json."""
    record = open_dataset(tiny_run / "dataset").split("test")[0]
    shutil.copyfile(record.image, "photo.png")
    Path("boxes.json").write_text(json.dumps([region.box for region in record.regions]))
    return [region.box for region in record.regions]


@pytest.mark.parametrize("given", [True, False])
def test_find_json_matches_python_api(cli, model, tiny_model, boxes, given):
    phrases, options = ["the red circle", "left square"], ["--boxes", "boxes.json"] * given
    scene = tiny_model.encode("photo.png", boxes if given else None)

    result = cli("find", "photo.png", *phrases, *options, *model, "--json", "--draw", "new/out.png")

    assert json.loads(result.stdout) == {
        "model": tiny_model.id,
        "image": dict(zip(("width", "height"), scene.size, strict=True)),
        "matches": [asdict(match) for match in scene.find_all(phrases)],
    }
    assert ImageChops.difference(Image.open("new/out.png"), Image.open("photo.png")).getbbox()


def test_describe_outputs_only_targets(cli, model, tiny_model, boxes):
    command = ("describe", "photo.png", "--boxes", "boxes.json", "--target", 2, "--target", 0)
    expected = tiny_model.encode("photo.png", boxes).describe([2, 0])

    document = json.loads(cli(*command, *model, "--json").stdout)
    rows = cli(*command, *model, "--draw", "out.JPG").stdout.splitlines()[2:]

    assert document["descriptions"] == [asdict(description) for description in expected]
    assert all(description.text in row for description, row in zip(expected, rows, strict=True))
    assert Image.open("out.JPG").format == "JPEG"


def test_labels_scores_among_and_mode_reach_the_model(cli, model, tiny_model, boxes, monkeypatch):
    others = len(boxes) - 1
    labels, scores = ["star"] + [None] * others, [0.5] + [1] * others
    rows = [{"box": boxes[0], "label": "star", "score": 0.5}, *boxes[1:]]
    Path("boxes.json").write_text(json.dumps(rows))
    expected = tiny_model.encode("photo.png", boxes, labels, scores=scores).find("star", [2, 0])
    received, encode = [], Model.encode

    def record_call(self, image, boxes, labels, *, scores):
        received.append((self.mode, labels, scores))
        return encode(self, image, boxes, labels, scores=scores)

    monkeypatch.setattr(Model, "encode", record_call)
    options = ("--boxes", "boxes.json", "--json", "--mode", "fast", *model)

    for among in (["--among", "2,0"], ["--among", 2, "--among", 0]):
        result = cli("find", "photo.png", "star", *among, *options)
        assert json.loads(result.stdout)["matches"] == [asdict(expected)]
    assert cli("describe", "photo.png", *options).status == 0
    assert received == [("fast", labels, scores)] * 3


def test_describe_point_describes_the_object_there(cli, model, boxes):
    Path("boxes.json").write_text("[[0, 0, 20, 20], [30, 30, 60, 60]]")
    command = ("describe", "photo.png", "--boxes", "boxes.json", *model)

    [description] = json.loads(cli(*command, "--point", "40,50", "--json").stdout)["descriptions"]

    assert description["index"] == 1
    assert "nothing to describe" in cli(*command, "--point", "25,25").stdout


def test_print_matches_shows_every_box_score_and_reason(capsys):
    boxes = [[1, 2, 3, 4], [5, 6, 7, 8]]
    match = Match("both cups", "found", boxes[0], 9, 0.9, None, [], boxes, [9, 4], [0.9, 0.8], 0.95)
    changes = {"ambiguity_reason": "unparsed_words", "unparsed_words": ["zorp"]}
    print_matches([match, replace(match, status="ambiguous", **changes)])

    rows = [" ".join(line.split()) for line in capsys.readouterr()[0].splitlines()[2:]]
    cells = "90% 95% 9, 4 [1, 2, 3, 4] [5, 6, 7, 8] 90%, 80% -"
    assert rows == [
        f"both cups found {cells}",
        f"both cups ambiguous (unparsed words) {cells} zorp",
    ]


def test_top_ranks_images_by_presence_and_draws_only_those(cli, model, tiny_model, tiny_run):
    Path("day/later").mkdir(parents=True)
    names = ["day/a.png", "day/b.bmp", "day/later/a.png", "day/later/b.png"]
    paths = [record.image for record in open_dataset(tiny_run / "dataset").split("test")[:4]]
    presence = {path: tiny_model.encode(path).find("red star").presence_score for path in paths}
    assert len(set(presence.values())) == 4
    for name, path in zip(names, sorted(paths, key=presence.get), strict=True):
        Image.open(path).save(name)
    Path("day/broken.jpg").touch()
    expected = names[:0:-1]
    command = ("find", "day", "red star", "--top", 3, *model)

    result = cli(*command, "--draw", "out")

    assert [row.split()[1] for row in result.stdout.splitlines()[2:]] == expected
    assert result.status == 2 and "broken.jpg" in result.stderr
    drawings = {str(path).replace("out", "day", 1) for path in Path("out").rglob("*.*")}
    assert drawings == {name.replace(".bmp", ".bmp.jpg") for name in expected}
    documents = list(map(json.loads, cli(*command, "--json", "--clarify").stdout.splitlines()))
    assert [document["file"] for document in documents] == expected
    assert all("question" in document["matches"][0] for document in documents)


def test_detect_matches_python_api(cli, open_run, open_model):
    Path("day").mkdir()
    shutil.copyfile(open_dataset(open_run / "dataset").split("test")[0].image, "day/a.png")
    expected = open_model.encode("day/a.png").detect_objects(["circle", "square"], threshold=0)
    options = ("--classes", "circle, square", "--threshold", 0, "--model", open_run / "bundle")

    document = json.loads(cli("detect", "day", *options, "--draw", "out").stdout)
    rows = cli("detect", "day/a.png", *options).stdout.splitlines()[2:]

    assert expected and document["detections"] == list(map(asdict, expected))
    assert [row.split()[:2] for row in rows] == [[str(d.index), d.label] for d in expected]
    assert ImageChops.difference(Image.open("out/a.png"), Image.open("day/a.png")).getbbox()


def test_find_in_directory_reports_unreadable_images(cli, model, boxes):
    Path("day/later").mkdir(parents=True)
    shutil.copyfile("photo.png", "day/a.png")
    Path("day/b.jpg").write_text("<html>404</html>")
    Image.open("photo.png").rotate(90).save("day/later/c.PNG")
    Path("day/notes.txt").touch()

    result = cli("find", "day", "red circle", "star", *model)

    first, broken, last = map(json.loads, result.stdout.splitlines())
    for line, file in ((first, "day/a.png"), (last, "day/later/c.PNG")):
        single_result = cli("find", file, "red circle", "star", *model, "--json")
        assert line == {"file": file, **json.loads(single_result.stdout)}
    assert broken["file"] == "day/b.jpg" and "not a picture" in broken["error"]
    assert result.status == 2 and "1 of 3 images" in result.stderr
    assert cli("find", "day/later", "star", *model).status == 0


def test_find_in_directory_aborts_on_model_error(cli, model, boxes, monkeypatch):
    def fail(*_):
        raise InputError("the detector cannot be downloaded")

    monkeypatch.setattr(Model, "extract_features", fail)

    assert cli("find", ".", "star", *model) == (2, "", "error: the detector cannot be downloaded\n")


def test_directory_is_listed_in_natural_order(tmp_path):
    names = ["day2/frame2.png", "day2/frame10.png", "day2/frame011.png", "day10/frame1.png"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    assert list_images(tmp_path) == [tmp_path / name for name in names]


def test_bidi_controls_are_escaped_and_other_scripts_are_not():
    assert escape_controls("a\u202eb\u2067c\u2028") == r"a\u202eb\u2067c\u2028"
    for text in ("כוס", "👩\u200d🚀"):
        assert escape_controls(text) == text


def test_phrase_output_is_escaped(cli, model, boxes):
    result = cli("find", "photo.png", "[/bold] :cat: \x1b[2J\nred", *model)

    assert r"[/bold] :cat: \x1b[2J\nred" in result.stdout and "\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("find", "missing\x1b.png", "cup"), r"missing\x1b.png does not exist"),
        (("find", "boxes.json", "cup"), "is not a picture"),
        (("find", "photo.png", " "), "the phrase is empty"),
        (("find", "photo.png", "cup", "--boxes", "photo.png"), "is not a JSON list"),
        (("find", "photo.png", "cup", "--draw", "./photo.png"), "would overwrite the input"),
        (("find", "photo.png", "cup", "--draw", "link.png"), "would overwrite the input"),
        (("find", "photo.png", "cup", "--draw", "out.txt"), "must end in"),
        (("find", "photo.png", "cup", "--draw", "boxes.json/out.png"), "cannot be written"),
        (("find", "photo.png", "cup", "--boxes", "shares.json"), "normalised"),
        (("find", "photo.png", "cup", "--boxes", "ids.json"), "label 0 must be text"),
        (("find", "photo.png", "cup", "--among", "left"), "--among takes indexes"),
        (("find", "photo.png", "cup", "--boxes", "boxes.json", "--among", "0,99"), "--among 99"),
        (("find", ".", "cup", "--boxes", "boxes.json"), "for one image"),
        (("find", ".", "cup", "--draw", "."), "new or empty directory"),
        (("find", ".", "cup", "mug", "--top", 3), "for one phrase"),
        (("find", "photo.png", "cup", "--top", 3), "of a directory"),
        (("find", "photo.png", "cup", "--boxes", "scores.json"), "score 0 must be a number"),
        (("detect", "photo.png", "--classes", "cup,"), "--classes takes names"),
        (("detect", "photo.png", "--threshold", 25), "from 0 to 1"),
        (("describe", "photo.png", "--point", "5"), "--point takes a pixel"),
        (("describe", "photo.png", "--point", "5,9999"), "outside"),
        (("find", "empty", "cup"), "holds no images"),
        (("describe", "photo.png", "--boxes", "boxes.json", "--target", 99), "--target 99"),
        (("describe", "photo.png", "--boxes", "boxes.json", "--candidates", "x"), "--candidates"),
    ],
)
def test_invalid_input_is_rejected_before_model_loads(run_rejected, boxes, arguments, message):
    Path("link.png").symlink_to("photo.png")
    Path("shares.json").write_text("[[0.1, 0.1, 0.5, 0.9]]")
    Path("ids.json").write_text('[{"box": [1, 1, 5, 9], "label": 17}]')
    Path("scores.json").write_text('[{"box": [1, 1, 5, 9], "score": 87}]')
    Path("empty").mkdir()

    assert message in run_rejected(*arguments)


@pytest.mark.parametrize(("option", "value"), [("--device", "abacus"), ("--candidates", "luck")])
def test_unknown_option_value_is_reported(cli, model, boxes, option, value):
    result = cli("find", "photo.png", "cup", *model, option, value)

    assert result.status == 2 and value in result.stderr


def test_heatmap_matches_python_api(cli, model, tiny_model, boxes, run_rejected):
    command = ("heatmap", "photo.png", "left circle", "--context", *boxes[0], *model)
    result = cli(*command, "--json", "--draw", "heat.png")
    heat_map = tiny_model.heat_map("photo.png", "left circle", boxes[0])
    assert json.loads(result.stdout).items() >= asdict(heat_map).items()
    assert ImageChops.difference(Image.open("heat.png"), Image.open("photo.png")).getbbox()
    assert "--draw" in run_rejected(*command)


def test_style_and_masks_match_python_api(cli, model, tiny_model, boxes):
    scene = tiny_model.encode("photo.png", boxes)
    command = ("describe", "photo.png", "--boxes", "boxes.json", "--target", 1, *model)

    result = cli(*command, "--style", "appearance", "--masks", "--json", "--draw", "tinted.png")
    cli(*command, "--style", "appearance", "--draw", "plain.png")

    [description] = scene.describe([1], style="appearance")
    assert json.loads(result.stdout)["descriptions"] == [
        asdict(description) | {"mask": scene.run_lengths(1)}
    ]
    changed = (np.array(Image.open("tinted.png")) != np.array(Image.open("plain.png"))).any(-1)
    assert changed.sum() > scene.mask(1).sum() / 2 and not changed[~scene.mask(1)].any()


def test_clarify_asks_about_an_ambiguous_match(cli, model, tiny_model, boxes, monkeypatch):
    ranking = [Candidate(index, list(boxes[index]), 0.5) for index in (0, 1)]
    box = ranking[0].box
    ambiguous_match = Match(
        "it",
        "ambiguous",
        box,
        0,
        0.5,
        None,
        ranking,
        [box],
        [0],
        ambiguity_reason="multiple_candidates",
    )
    monkeypatch.setattr(
        Scene, "find_all", lambda *_: [ambiguous_match, replace(ambiguous_match, status="found")]
    )
    scene = tiny_model.encode("photo.png", boxes)
    command = ("find", "photo.png", "it", "it", "--boxes", "boxes.json", "--clarify", *model)

    rows = json.loads(cli(*command, "--masks", "--json").stdout)["matches"]

    question = scene.clarify(ambiguous_match)
    assert [row["question"] for row in rows] == [asdict(question), None]
    assert rows[0]["masks"] == [scene.run_lengths(0)]
    assert f"it: {question.text} (reply with --among 0,1)" in cli(*command).stdout


def test_masks_without_output_are_rejected(run_rejected, boxes):
    assert "--draw OUT.png, or --json" in run_rejected("find", "photo.png", "star", "--masks")
