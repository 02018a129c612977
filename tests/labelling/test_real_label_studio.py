"""The steps of docs/labelling.md, against a real Label Studio.

Install it in an environment of its own, and set REFEXP_TEST_LABEL_STUDIO to its command.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import urllib3

import refexp
from refexp.data.dataset import open_dataset
from refexp.data.validation import check_dataset
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.project_files import get_project_root
from tests.data import samples
from tests.data.samples import dump_json, read_dataset, write_image
from tests.drivers.project import Project
from tests.labelling.scripted import run

COMMAND = os.environ.get("REFEXP_TEST_LABEL_STUDIO")
TOKEN = "a1" * 20
pytestmark = pytest.mark.skipif(not COMMAND, reason="set REFEXP_TEST_LABEL_STUDIO")


@contextmanager
def start_label_studio(directory, document_root):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    settings = {"LOCAL_FILES_SERVING_ENABLED": "true", "LOCAL_FILES_DOCUMENT_ROOT": document_root}
    # Disable telemetry and update checks.
    settings |= {"COLLECT_ANALYTICS": "false", "LATEST_VERSION_CHECK": "false", "SENTRY_DSN": ""}
    command = [COMMAND, "start", "--no-browser", "--data-dir", directory, "--port", str(port)]
    command += ["--internal-host", "127.0.0.1", "--enable-legacy-api-token", "--user-token", TOKEN]
    command += ["--username", "test@example.com", "--password", "only-for-this-test"]

    def call_api(method, path, **options):
        url, headers = f"http://127.0.0.1:{port}{path}", {"Authorization": f"Token {TOKEN}"}
        response = urllib3.request(method, url, headers=headers, retries=False, **options)
        assert response.status < 300, response.data[:2000]
        return response

    with subprocess.Popen(command, env={"HOME": str(directory), **settings}) as server:
        try:
            while server.poll() is None:
                with suppress(urllib3.exceptions.HTTPError):
                    call_api("GET", "/health")
                    break
                time.sleep(0.5)
            yield call_api
        finally:
            server.kill()


def build_labeling_config(names):
    """The page's configuration, with a Label for each of `names`."""
    page = (get_project_root() / "docs/labelling.md").read_text("utf-8")
    labels = "".join(f'<Label value="{name}"/>' for name in names)
    return re.search("```xml\n(.*?)```", page, re.DOTALL)[1].replace('<Label value="mug"/>', labels)


def test_tasks_serve_their_images_and_export_corrections(tmp_path, capsys):
    document = samples.build_coco_document()
    document["images"][1]["file_name"] = "day 2/b & é+.png"
    del document["annotations"][3]["category_id"]
    data = dump_json(samples.write_coco(tmp_path / "work"), document)
    write_image(tmp_path / "work/images/day 2/b & é+.png", 1)
    run(data, tmp_path / "work/tasks.json", "label-studio")
    root, storage = re.search("root is (.*) and .* is (.*)", capsys.readouterr().err).groups()
    config = build_labeling_config(["mug", "bottle", "box"])
    upload = write_image(tmp_path / "work/my photo (1).png", 8)

    with start_label_studio(tmp_path / "server", root) as call_api:
        project_id = call_api("POST", "/api/projects", json={"label_config": config}).json()["id"]
        project = f"/api/projects/{project_id}"
        call_api("POST", "/api/storages/localfiles", json={"project": project_id, "path": storage})
        for file in (tmp_path / "work/tasks.json", upload):
            call_api("POST", f"{project}/import", fields={"file": (file.name, file.read_bytes())})
        tasks = call_api("GET", f"/api/tasks?project={project_id}&fields=all").json()["tasks"]
        served = [call_api("GET", task["data"]["image"]).data for task in tasks]
        for task in tasks:
            results = json.dumps([r for p in task["predictions"] for r in p["result"]])
            corrected = json.loads(results.replace("at 90.5", "the chipped one"))
            call_api("POST", f"/api/tasks/{task['id']}/annotations", json={"result": corrected})
        export = call_api("GET", f"{project}/export?exportType=JSON").data
    (tmp_path / "work/export.json").write_bytes(export)

    before, after = read_dataset(data), read_dataset(tmp_path / "work/export.json")
    assert sorted(served) == sorted(Path(record.image).read_bytes() for record in after.records)
    assert after.records[-1].image == upload
    assert samples.list_boxes(after) == samples.list_boxes(before)
    assert [(p.text, p.model_labelled) for p in after.records[0].phrases] == [
        ("at 10.0", True),
        ("left mug", False),
        ("the chipped one", False),
        ("right mug", False),
        ("café mug, blue", False),
    ]
    assert after.dropped == {"phrases_that_need_review": 1}
    assert check_dataset(after) == []


def test_training_learns_words_from_corrected_phrases(tiny_run, tiny_params, tmp_path):
    """With the page's commands, on images that have boxes and no phrases."""
    project, records = Project(tmp_path), open_dataset(tiny_run / "dataset").records
    shutil.copytree(tiny_run / "dataset/images", tmp_path / "photos")
    rows = [(r.image.name, *region.box, region.category) for r in records for region in r.regions]
    lines = ["image,x_min,y_min,x_max,y_max,category"]
    lines += ["photos/" + ",".join(map(str, row)) for row in rows]
    (tmp_path / "boxes.csv").write_text("\n".join(lines))
    options = ("--out", "tasks.json", "--format", "label-studio", "--model", tiny_run / "bundle")
    printed = project.run("refexp", "label", "boxes.csv", *options)
    root, storage = re.search("root is (.*) and .* is (.*)", printed).groups()

    with start_label_studio(tmp_path / "server", root) as call_api:
        config = build_labeling_config({row[-1] for row in rows})
        project_id = call_api("POST", "/api/projects", json={"label_config": config}).json()["id"]
        call_api("POST", "/api/storages/localfiles", json={"project": project_id, "path": storage})
        file = ("tasks.json", (tmp_path / "tasks.json").read_bytes())
        call_api("POST", f"/api/projects/{project_id}/import", fields={"file": file})
        for task in call_api("GET", f"/api/tasks?project={project_id}&fields=all").json()["tasks"]:
            served = call_api("GET", task["data"]["image"]).data
            assert served == (tmp_path / task["data"]["image_name"]).read_bytes()
            results = task["predictions"][0]["result"]
            first = next(result for result in results if result["type"] == "textarea")
            first["value"]["text"] = ["the chipped one"]
            call_api("POST", f"/api/tasks/{task['id']}/annotations", json={"result": results})
        export = call_api("GET", f"/api/projects/{project_id}/export?exportType=JSON").data
    (tmp_path / "export.json").write_bytes(export)
    floors = {"min_given": 0, "min_above_chance": 0, "min_proposed": 0}
    project.write_params(tiny_params | {"gate": floors, "evaluate": {"generation": False}})
    project.run("refexp", "train", "export.json", "--params", "params.yaml", "--out", "run")

    assert "chipped" in Vocabulary.open(tmp_path / "run/champion")
    scene = refexp.load(tmp_path / "run/champion").encode(records[0].image, [[0, 0, 99, 99]])
    assert scene.find("the chipped one").ranking
    human_phrases = [
        p.text
        for r in open_dataset(tmp_path / "run/dataset").records
        for p in r.phrases
        if not p.model_labelled
    ]
    assert human_phrases == ["the chipped one"] * len(records)
