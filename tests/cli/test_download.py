import shutil
from pathlib import Path

import refexp
from refexp.modeling import pretrained


def test_downloaded_directory_works_offline(cli, model, tiny_run, tiny_backbone, monkeypatch):
    monkeypatch.setenv("REFEXP_MODELS", "models")
    # Links, as the real files come to gigabytes.
    monkeypatch.setattr(shutil, "copyfile", lambda source, target: target.symlink_to(source))
    revisions, fetch = {}, pretrained.hf_hub_download

    def record_download(name, file, revision):
        revisions[name] = revision
        return fetch(name, file, revision=revision)

    monkeypatch.setattr(pretrained, "hf_hub_download", record_download)

    result = cli("download", "models", *model)

    assert (
        result.status == 0
        and len(revisions) == 5
        and all(len(revision) == 40 for revision in revisions.values())
    )
    entries = {path.name for path in Path("models").iterdir()}
    assert entries == {"NOTICE", tiny_backbone.name, *(Path(name).name for name in revisions)}
    monkeypatch.setenv("REFEXP_MODELS", "models")
    monkeypatch.delattr(pretrained, "hf_hub_download")
    image_path = next((tiny_run / "dataset" / "images").iterdir())
    assert refexp.load(tiny_run / "bundle").encode(image_path, [[0, 0, 200, 200]]).mask(0).any()
