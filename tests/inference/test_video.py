"""The recipe of docs/video.md, with the starter model and a real tracker."""

import re

import numpy as np
import pytest
import supervision as sv
from PIL import Image
from skimage import data

from refexp.project_files import get_project_root

WIDTH, HEIGHT, CUP_SIZE = 448, 448, (230, 200)
# The upper cup starts on the left, and ends on the right of the lower one.
UPPER_XS, LOWER_XS = (0, 50, 100, 150, 200), (200, 165, 130, 95, 60)


def write_clip(path):
    cup = Image.fromarray(data.coffee()[:, 60:520]).resize(CUP_SIZE)
    with sv.VideoSink(str(path), sv.VideoInfo(WIDTH, HEIGHT, fps=5)) as sink:
        for upper_x, lower_x in zip(UPPER_XS, LOWER_XS, strict=True):
            frame = Image.new("RGB", (WIDTH, HEIGHT), (150, 90, 50))
            frame.paste(cup, (upper_x, 20))
            frame.paste(cup, (lower_x, 240))
            sink.write_frame(np.array(frame)[:, :, ::-1].copy())


def test_recipe_follows_the_object_after_the_phrase_stops_being_true(tmp_path, monkeypatch):
    pytest.importorskip("trackers", reason="OpenCV has no build for this Python")
    page = (get_project_root() / "docs/video.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "input.mp4")

    exec(re.search("```python\n(.*?)```", page, re.DOTALL)[1], {})

    frames = list(sv.get_video_frames_generator("output.mp4"))
    assert len(frames) == len(UPPER_XS)
    for frame, upper_x in zip(frames[1:], UPPER_XS[1:], strict=True):
        is_green = (np.abs(frame.astype(int) - (0, 255, 0)) < 80).all(axis=2)
        rows, columns = is_green.nonzero()
        assert rows.max() < 240
        assert (columns.min() + columns.max()) / 2 == pytest.approx(upper_x + 115, abs=20)
