"""How often an independent listener finds the target from our phrases, and from people's.

python benchmarks/generation.py DATA JUDGE_BUNDLE [--model BUNDLE] [--split test]
"""

from collections import defaultdict
from pathlib import Path

import typer

import refexp
from refexp.config.data import PrepareConfig
from refexp.data.reading import read_data
from refexp.evaluation.statistics import Bootstrap
from refexp.progress import track


def main(data: Path, judge: Path, model: Path | None = None, split: str = "test") -> None:
    speaker, listener = refexp.load(model), refexp.load(judge)
    records = read_data(PrepareConfig(data=data)).split(split)
    results: dict[tuple[str, str], list[tuple[str, float]]] = defaultdict(list)
    for record in track(records, "judging", len(records)):
        assert record.image is not None
        boxes = [region.box for region in record.regions]
        human = [(p.source, "people's", p.text, p.target) for p in record.phrases]
        referred = sorted({(s, target) for s, _, _, target in human if target is not None})
        described = speaker.encode(record.image, boxes).describe({t for _, t in referred})
        by_index = {description.index: description for description in described}
        rows = list(human)
        for source, target in referred:
            text, unambiguous = by_index[target].text, by_index[target].unambiguous
            results[source, "objects marked unambiguous"].append((record.id, unambiguous))
            names = ["ours", "ours, marked unambiguous"][: 1 + unambiguous]
            rows += [(source, name, text, target) for name in names]
        matches = listener.encode(record.image, boxes).find_all([row[2] for row in rows])
        for (source, name, _, target), match in zip(rows, matches, strict=True):
            is_correct = match.ranking[0].index == target
            results[source, f"found from {name}"].append((record.id, is_correct))

    bootstrap = Bootstrap(resamples=1000, seed=0)
    for (source, name), values in sorted(results.items()):
        print(f"{source:10} {name:38} {bootstrap.estimate_mean(values)}")


if __name__ == "__main__":
    typer.run(main)
