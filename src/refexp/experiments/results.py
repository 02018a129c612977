"""Finished runs' scores, their paired differences, and the published figures that match them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from ruamel.yaml import YAML

from refexp.evaluation.outcomes import OUTCOMES_FILENAME
from refexp.evaluation.statistics import Bootstrap, Estimate

_BOOTSTRAP = Bootstrap(resamples=2_000, seed=0)
_PHRASE_COUNT_TOLERANCE = 0.01  # readers drop an official split's unusable phrases


class Split(NamedTuple):
    dataset: str
    name: str


class Results:
    """Scores by run, split and measure, such as "given/speaker" or "reranked/cider_d"."""

    def __init__(self, evaluations: Mapping[str, Path]) -> None:
        self._rows: dict[tuple[str, str, Split], pd.DataFrame] = {}
        self._scores = {}
        for run, directory in evaluations.items():
            self._scores[run] = json.loads((directory / "scores.json").read_bytes())["splits"]
            groups = pd.read_parquet(directory / OUTCOMES_FILENAME).groupby(
                ["measure", "dataset", "split"]
            )
            for (measure, dataset, split), rows in groups:
                self._rows[run, measure, Split(dataset, split)] = rows
        self.phrase_counts = {
            s: len(rows) for (_, m, s), rows in self._rows.items() if m == "given/answer"
        }
        self.splits = sorted(self.phrase_counts, key=lambda s: (s.name != "val", s))
        self._published = YAML(typ="safe").load(Path(__file__).with_name("published.yaml"))

    def get_score(self, run: str, measure: str, split: Split) -> Estimate | float | None:
        decoding, _, name = measure.partition("/")
        if name == "meteor" and (run, f"{decoding}/cider_d", split) in self._rows:
            # METEOR is a corpus-level score, so it has no bootstrap interval.
            return self._scores[run][split.name]["generation"][split.dataset][decoding][name]
        rows = self._rows.get((run, measure, split))
        return None if rows is None else _estimate_mean(rows["image"], rows["value"])

    def estimate_gain(
        self, new: tuple[str, str], old: tuple[str, str], split: Split
    ) -> Estimate | None:
        """Estimate `new` minus `old`, each a (run, measure), with a paired bootstrap."""
        after, before = (self._rows.get((*side, split)) for side in (new, old))
        if after is None or before is None or list(after["image"]) != list(before["image"]):
            return None
        return _estimate_mean(after["image"], after["value"] - before["value"].to_numpy())

    def get_published_score(self, run: str, measure: str, split: Split) -> float | None:
        """Return the paper's score, or None unless `split` has an official name and size."""
        published_scores = self._published["figures"].get(run, {}).get(measure, [])
        for (*official, count), score in zip(
            self._published["splits"], published_scores, strict=False
        ):
            if (
                Split(*official) == split
                and abs(self.phrase_counts[split] / count - 1) < _PHRASE_COUNT_TOLERANCE
            ):
                return score
        return None


def _estimate_mean(images: pd.Series, values: pd.Series) -> Estimate | None:
    return _BOOTSTRAP.estimate_mean(zip(images, values, strict=True))
