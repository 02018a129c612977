"""The experiments' tables, in Markdown."""

import re
from collections.abc import Iterator, Mapping, Sequence

from refexp.config import Config
from refexp.evaluation.statistics import Estimate
from refexp.experiments import claims
from refexp.experiments.results import Results, Split

_YU_LABELS = {
    "baseline": ("Baseline", "speaker"),
    "baseline-mmi": ("Baseline + MMI", "speaker"),
    "speaker": ("Speaker (baseline + comparison)", "speaker"),
    "speaker-mmi": ("Speaker + MMI", "speaker"),
    "speaker-reinforcer": ("Speaker + MMI + reinforcer", "speaker"),
    "listener": ("Listener alone", "listener"),
    "speaker-listener": ("Speaker + MMI + listener", "speaker", "listener", "ensemble"),
    "slr": ("Speaker + MMI + listener + reinforcer", "speaker", "listener", "ensemble"),
    "slr-blind": ("The same, appearance zeroed", "ensemble"),
}
_DEFAULT_LABELS = {
    "default": "Our default",
    "default-no-mil": "Without MIL",
    "default-no-reinforcer": "Without the reinforcer",
    "default-no-speaker": "Without the speaker",
}
_MODULE_MEASURES = {
    "given/listener": "Listener",
    "given/speaker": "Speaker",
    "given/ensemble": "Ensemble",
    "given/answer": "With the composer",
    "open/answer": "Its own boxes",
}
_NAGARAJA_LABELS = {
    "mil-likelihood": "Maximum likelihood",
    "mil-max-margin": "Max-margin",
    "mil": "Negative bag",
    "mil-both-bags": "Both bags",
    "default": "Our default's MIL",
}
_POOLINGS = {"mil_noisy_or": "noisy-or", "mil_max": "max", "mil_image": "image only"}
_BOX_SOURCES = {"given": "Boxes given", "detector": "Detected"}
_CAPTION_MEASURES = {
    "greedy/cider_d": "CIDEr-D",
    "reranked/cider_d": "CIDEr-D, reranked",
    "greedy/meteor": "METEOR",
    "reranked/meteor": "METEOR, reranked",
}
_LEGEND = (
    "Precision@1 is in percent. Round brackets hold 95% intervals, from resampling images; "
    "square ones hold the published figure, on an official split."
)

Row = tuple[list[str], list[str]]  # row labels, then score cells


def render_markdown(results: Results, runs: Mapping[str, Config]) -> str:
    parts = ["# Results", _LEGEND]
    for split in results.splits:
        title = re.sub(r"([^\w +])", r"\\\1", " ".join(split))  # escape Markdown
        parts.append(f"## {title}: {results.phrase_counts[split]:,} phrases")
        for heading, columns, rows in _build_tables(results, runs, split):
            if lines := [[*names, *cells] for names, cells in rows if any(cells)]:
                table = [columns, ["---"] * len(columns), *lines]
                parts += [f"### {heading}", "\n".join(f"| {' | '.join(r)} |" for r in table)]
    return "\n\n".join(parts) + "\n"


def _build_tables(
    results: Results, runs: Mapping[str, Config], split: Split
) -> Iterator[tuple[str, list[str], list[Row]]]:
    def format_cell(run: str, measure: str) -> str:
        measured, published = (
            results.get_score(run, measure, split),
            results.get_published_score(run, measure, split),
        )
        return (
            ""
            if measured is None
            else _format_score(measured, measure) + f" [{published}]" * bool(published)
        )

    def format_box_sources(run: str, module: str) -> list[str]:
        return [format_cell(run, f"{boxes}/{module}") for boxes in _BOX_SOURCES]

    if split.name == "val":
        swept = {"slr": ("joint", "ensemble"), "mil": ("mil", "mil_noisy_or")}
        rate_rows = [
            (
                [stage, f"{getattr(runs[run], stage).learning_rate:g}"],
                format_box_sources(run, module),
            )
            for name, (stage, module) in swept.items()
            for run in (f"{name}-slow", name, f"{name}-fast")
            if run in runs
        ]
        yield "Learning rate", ["Stage", "Rate", *_BOX_SOURCES.values()], rate_rows
    comprehension_rows = [
        ([label, module], format_box_sources(run, module))
        for run, (label, *modules) in _YU_LABELS.items()
        for module in modules
    ]
    yield "Comprehension", ["Trained", "Scored by", *_BOX_SOURCES.values()], comprehension_rows
    generation_rows = [
        ([label], [format_cell(run, m) for m in _CAPTION_MEASURES])
        for run, (label, *_) in _YU_LABELS.items()
    ]
    yield "Generation", ["Trained", *_CAPTION_MEASURES.values()], generation_rows
    context_rows = [
        ([label, boxes], [format_cell(run, f"{source}/{pooling}") for pooling in _POOLINGS])
        for source, boxes in _BOX_SOURCES.items()
        for run, label in _NAGARAJA_LABELS.items()
    ]
    yield "Context", ["Objective", "Boxes", *_POOLINGS.values()], context_rows
    columns = ["Claim", "Gain", "Verdict"]
    yield "The papers' orderings", columns, _evaluate_claims(results, claims.PAPERS, split)
    measures = _MODULE_MEASURES | _CAPTION_MEASURES
    ablation_rows = [
        ([label], [format_cell(run, m) for m in measures]) for run, label in _DEFAULT_LABELS.items()
    ]
    yield "Our default", ["Trained", *measures.values()], ablation_rows
    yield (
        "What each part of our default adds",
        columns,
        _evaluate_claims(results, claims.DEFAULT, split),
    )


def _evaluate_claims(
    results: Results, hypotheses: Sequence[claims.Claim], split: Split
) -> list[Row]:
    rows = []
    for claim in hypotheses:
        if gain := results.estimate_gain(claim.better, claim.worse, split):
            # A zero-width interval means too few images, so it is not significant.
            is_significant = gain["low"] < gain["high"] and gain["low"] * gain["high"] > 0
            verdict = ("held" if gain["value"] > 0 else "reversed") if is_significant else "noise"
            rows.append(([claim.text], [_format_score(gain, claim.better[1], sign="+"), verdict]))
    return rows


def _format_score(score: Estimate | float, measure: str, sign: str = "") -> str:
    if not isinstance(score, dict):
        return f"{score:.3f}"
    scale, digits = (1, 2) if measure.endswith("cider_d") else (100, 1)
    value, low, high = (
        f"{scale * x:{sign}.{digits}f}" for x in (score["value"], score["low"], score["high"])
    )
    return f"{value} ({low} to {high})"
