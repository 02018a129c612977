from pathlib import Path

from refexp.records import Phrase, Record
from refexp.results import STYLES
from refexp.training.styles import infer_styles

TEXTS = {
    "short": ["left mug", "red mug", "Mug, top right"],
    "appearance": ["red mug", "mug with a chip", "tall glass"],
    "full": ["the red mug that stands on the left of the kettle", "a mug with a chip in it"],
}


def record(style, image=Path("kitchen.jpg")):
    phrases = tuple(Phrase(text, (0,), f"{style} set") for text in TEXTS[style])
    return Record(style, image, 9, 9, "train", (), phrases)


def test_infer_styles_assigns_each_dataset_its_style():
    styles = infer_styles([record(style) for style in TEXTS])
    assert styles == {f"{style} set": STYLES.index(style) for style in TEXTS}


def test_single_dataset_with_images_has_default_style():
    assert infer_styles([record("full"), record("short", image=None)]) == infer_styles([]) == {}
