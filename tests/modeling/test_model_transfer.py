"""Using a loaded model in another process, or without a network connection."""

import pickle
import shutil
from pathlib import Path

import pytest
from skimage import data

import refexp
from refexp.modeling import pretrained


def test_unpickled_model_gives_same_answer(open_model):
    restored = pickle.loads(pickle.dumps(open_model))
    actual, expected = (m.encode(data.coffee()).find("the star") for m in (restored, open_model))
    assert restored is not open_model
    assert pickle.loads(pickle.dumps(actual)).ranking == expected.ranking
    assert pickle.loads(pickle.dumps(open_model)) is restored


def test_unpickling_rejects_replaced_bundle(tiny_run, open_run, tmp_path):
    pickled = pickle.dumps(refexp.load(shutil.copytree(tiny_run / "bundle", tmp_path / "bundle")))
    shutil.copytree(open_run / "bundle", tmp_path / "bundle", dirs_exist_ok=True)
    with pytest.raises(refexp.InputError, match="has changed since"):
        pickle.loads(pickled)


def test_new_word_needs_no_download_after_first_use(monkeypatch):
    checkpoint_directory = Path(__file__).parents[1] / "checkpoint"
    cached_files, is_online = set(), True

    def download_file(name, filename, revision):
        if is_online:
            cached_files.add((name, filename))
        elif (name, filename) not in cached_files:
            raise ConnectionError("offline")
        return next(checkpoint_directory.glob(f"format?/{name}")) / filename

    monkeypatch.delenv("REFEXP_MODELS", raising=False)
    monkeypatch.setattr(pretrained, "hf_hub_download", download_file)
    refexp.load(checkpoint_directory / "format2/bundle").encode(data.coffee()).find("the star")

    is_online = False
    scene = refexp.load(checkpoint_directory / "format2/bundle").encode(data.coffee())
    assert scene.find("the ristretto").ranking
