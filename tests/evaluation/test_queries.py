from dataclasses import replace
from pathlib import Path

import pytest

from refexp.data.dataset import Dataset
from refexp.evaluation.queries import ProbeGenerator
from refexp.records import Phrase, Region
from tests.evaluation.scripted import CAT, DOG, MAN, REGIONS, make_record

OTHER = make_record(
    [Region(MAN, "zebra"), *REGIONS, Region(DOG, "bishop"), Region(DOG, "black-bishop")],
    [Phrase("a zebra", (0,)), Phrase("a dog", (2,))],
    image=Path("other.jpg"),
)
IMAGE = make_record(
    [
        *REGIONS,
        Region((50, 50, 85, 85), "dog"),
        Region(MAN, "Wine_Glass"),
        Region(CAT, "Wine_Glass"),  # too unlike the first in size
        Region(DOG, "bird", crowd=True),
        Region(DOG, "white-bishop"),
    ]
)


def generate_probes(image):
    generator = ProbeGenerator(Dataset([OTHER, image]), seed=0)
    return {
        (q.probe, q.text, q.targets)
        for q in (*generator.generate_present(image), *generator.generate_absent(image, 5))
    }


def test_probes_follow_from_labels():
    assert generate_probes(IMAGE) == {
        ("negative", "a zebra", ()),
        ("missing", "zebra", ()),
        ("missing", "black bishop", ()),
        ("lone", "person", (0,)),
        ("lone", "white bishop", (7,)),
        ("small_lone", "cat", (2,)),
        ("twins", "dog", ()),
        ("all", "all the dogs", (1, 3)),
        ("all", "all the wine glasses", (4, 5)),
    }


@pytest.mark.parametrize("change", [{"complete": False}, {"regions": (*REGIONS, Region(MAN))}])
def test_no_probes_without_complete_labels(change):
    assert generate_probes(replace(IMAGE, **change)) == set()
