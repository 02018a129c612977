import pytest
from PIL import Image

from refexp import limits
from refexp.errors import LimitError
from refexp.inference.generation import descriptions


def test_describe_rejects_too_many_new_labels_before_generation(open_model, monkeypatch):
    labels = [f"part{number}" for number in range(limits.NEW_WORDS + 1)]
    boxes = [[x, 0, x + 50, 50] for x in range(len(labels))]
    scene = open_model.encode(Image.radial_gradient("L"), boxes, labels)
    monkeypatch.setattr(
        descriptions, "generate_verified_phrases", lambda *_: pytest.fail("the work was started")
    )

    with pytest.raises(LimitError, match="129 different words and names are new"):
        scene.describe([0])
