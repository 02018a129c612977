"""A stub model, and a helper that runs `label` with it."""

from dataclasses import replace
from types import SimpleNamespace

from refexp import Description
from refexp.config.data import PrepareConfig
from refexp.labelling.label import label
from refexp.results import Detection


class ScriptedModel:
    """Returns a fixed text template, and marks every second box as ambiguous."""

    candidates, custom_classes = "detector", ()

    def __init__(self, text="at {x}", id="scripted", stop_after=None, has_ambiguous=True):
        self.has_ambiguous = has_ambiguous
        self.text, self.id, self.stop_after, self.calls = text, id, stop_after, 0

    def encode(self, image, boxes=None, labels=None):
        if self.calls == self.stop_after:
            raise KeyboardInterrupt
        self.calls, self.labels = self.calls + 1, labels
        # A model describes only a subset of its proposals, so indexes have gaps.
        boxes_by_index = (
            {4: (1.0, 2.0, 30.123456, 40.0)} if boxes is None else dict(enumerate(boxes))
        )
        descriptions = [
            Description(i, list(box), self.text.replace("{x}", str(box[0])), unambiguous, 0.75)
            for i, box in boxes_by_index.items()
            for unambiguous in [i % 2 == 0 or not self.has_ambiguous]
        ]
        return SimpleNamespace(
            describe=lambda targets=None, *, style: [
                replace(d, text=d.text.replace("{style}", style)) for d in descriptions
            ],
            classify_objects=lambda: [Detection(d.index, d.box, "lamp", 0.5) for d in descriptions],
            detect_objects=lambda classes: [
                Detection(d.index, d.box, classes[-1], 0.625) for d in descriptions
            ],
            run_lengths=lambda index: {"counts": "01"},
        )

    def sam(self):
        pass


def run(data, output_path, format=None, model=None, **options):
    return label(model or ScriptedModel(), PrepareConfig(data=data), output_path, format, **options)
