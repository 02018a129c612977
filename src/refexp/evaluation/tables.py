"""Score tables, shared by the terminal output and the HTML report."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

Scores = Mapping[str, Any]

SUMMARY_TABLES = ("accuracy", "answers", "kinds", "classes", "context", "text")
"""The keys of `build_split_tables` that the terminal shows after a run."""

ACCURACY = {
    "accuracy": "Precision@1",
    "at_start": "Starting model",
    "answered": "As answered",
    "chance": "Chance",
}
ANSWERS = {
    "exact": "Exact",
    "exact_at_start": "Starting model",
    "present": "With targets",
    "several_targets": "Several",
    "no_target_absent": "None",
    "mask_iou": "Mask IoU",
}
CLASSES = {
    "lone_found": "Alone: right box",
    "lone_marked_found": "Alone: and found",
    "all_f1": "All of them: F1",
    "missing_absent": "Missing: absent",
    "missing_found": "Missing: found",
}
BREAKDOWN = {
    "people": "People",
    "other_objects": "Other objects",
    "recall_objects": "Recall, objects",
    "recall_candidates": "Recall, all",
}
MODULES = {
    "listener": "Listener",
    "speaker": "Speaker",
    "mil_noisy_or": "MIL noisy-or",
    "mil_max": "MIL max",
    "mil_image": "MIL image only",
    "ensemble": "Ensemble",
}
STATUS = {
    "found_precision": "Found: right",
    "found_coverage": "Found: coverage",
    "true_absent": "True, yet absent",
    "calibration_error": "Calibration error",
}
PROBES = {
    "lent_absent": "Borrowed phrase: absent",
    "lone_found": "Lone object: right box",
    "small_lone_found": "Small lone object: right box",
    "twins_ambiguous": "Two alike: ambiguous",
}
CONTEXT = {
    "context_accuracy": "True context chosen",
    "context_answered": "In right answers",
    "mil_noisy_or": "MIL noisy-or",
    "mil_image": "MIL image only",
}
TEXT = {
    "bleu_1": "BLEU-1",
    "bleu_2": "BLEU-2",
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
    "cider_d": "CIDEr-D",
}
DISTINCTNESS = {
    "unambiguous": "Unambiguous",
    "duplicates": "Duplicates",
    "model_cider_d": "Held-out CIDEr-D: model",
    "human_cider_d": "Held-out CIDEr-D: human",
}


@dataclass(frozen=True)
class Table:
    title: str
    keys: list[str]  # headings of the columns that name a row
    columns: list[str]
    rows: list[tuple[list[str], list[Any]]]  # a row's names; then estimates, numbers or None


def iter_comprehension_rows(split: Scores) -> Iterator[tuple[list[str], Scores]]:
    """([dataset, source of candidates], scores), with all datasets together if they are several."""
    groups = list(split["datasets"].items())
    if len(groups) > 1:
        groups.append(("all", split["overall"]))
    for source in split["overall"]:
        yield from (([name, source], group[source]) for name, group in groups)


def build_split_tables(split: Scores) -> dict[str, Table]:
    """Each table that has something to show for one split."""
    keys, rows = ["Dataset", "Boxes"], list(iter_comprehension_rows(split))
    pooled = [([source], scores) for source, scores in split["overall"].items()]
    generation_rows = [
        ([dataset, decoding], scores | scores["held_out"])
        for dataset, by_decoding in split["generation"].items()
        for decoding, scores in by_decoding.items()
    ]

    def map_rows(select: Callable[[Scores], Scores]) -> list[tuple[list[str], Scores]]:
        return [(names, select(scores)) for names, scores in rows]

    modules = map_rows(lambda scores: scores["modules"])
    module_headings = {
        key: MODULES.get(key, key.capitalize()) for _, entry in modules for key in entry
    }
    tables = {
        "accuracy": build_table("Finding the box", keys, ACCURACY, rows),
        "answers": build_table("Whole answers", keys, ANSWERS, rows),
        "kinds": _build_kind_table(split["overall"]),
        "breakdown": build_table("By category, and proposal recall", keys, BREAKDOWN, rows),
        "modules": build_table("Each module alone", keys, module_headings, modules),
        "status": build_table("Found, ambiguous or absent", keys, STATUS, rows),
        "probes": build_table("Probes made from the labels", ["Boxes"], PROBES, pooled),
        "context": build_table(
            "Relational phrases", keys, CONTEXT, map_rows(lambda s: s | s["relational_modules"])
        ),
        "text": build_table("Writing the phrase", ["Dataset", "Decoding"], TEXT, generation_rows),
        "distinctness": build_table(
            "Telling objects apart", ["Dataset", "Decoding"], DISTINCTNESS, generation_rows
        ),
    }
    suffix = format_model_labeled_suffix(split["overall"]["given"])
    tables = {name: replace(entry, title=entry.title + suffix) for name, entry in tables.items()}
    return {
        name: entry for name, entry in (tables | _build_class_tables(split)).items() if entry.rows
    }


def format_model_labeled_suffix(scores: Scores) -> str:
    """Return the title suffix for scores on model-labelled phrases."""
    if not (count := scores.get("model_labelled")):
        return ""
    fraction = "" if count == scores["phrases"] else f"{count:,} of {scores['phrases']:,} phrases "
    return f" ({fraction}model-labelled)"


def _build_kind_table(overall: Scores) -> Table:
    """A row for each kind of phrase, and a column for each source of candidates."""
    columns: dict[str, str] = {}
    cells: dict[tuple[str, str], dict[str, Any]] = {}
    for source, scores in overall.items():
        for key, heading in (("exact", source), ("exact_at_start", f"{source}, at start")):
            columns[heading] = heading.capitalize()
            for kind, entry in scores.get("kinds", {}).items():
                cells.setdefault((kind, f"{entry['phrases']:,}"), {})[heading] = entry[key]
    rows: list[tuple[list[str], Scores]] = [(list(names), entry) for names, entry in cells.items()]
    # A single kind would duplicate the table of whole answers.
    return build_table(
        "Whole answers by kind", ["Kind", "Phrases"], columns, rows * (len(rows) > 1)
    )


def _build_class_tables(split: Scores) -> dict[str, Table]:
    """Build the per-class tables. The key "classes" is for the model's default source."""
    tables, sources = {}, split.get("classes", {})
    for source, classes in sources.items():
        rows = [(["(all)"], split["overall"][source]), *(([k], v) for k, v in classes.items())]
        key = "classes_given" if source == "given" and len(sources) > 1 else "classes"
        tables[key] = build_table(f"Each class by name (boxes: {source})", ["Class"], CLASSES, rows)
    return tables


def build_table(
    title: str, keys: list[str], columns: Mapping[str, str], rows: list[tuple[list[str], Scores]]
) -> Table:
    """Build a table, omitting empty rows and columns."""
    used_keys = [key for key in columns if any(scores.get(key) is not None for _, scores in rows)]
    cells = [(names, [scores.get(key) for key in used_keys]) for names, scores in rows]
    nonempty_rows = [row for row in cells if any(cell is not None for cell in row[1])]
    return Table(title, keys, [columns[key] for key in used_keys], nonempty_rows)


def format_score(cell: Any) -> str:
    """Format an estimate as a percentage, and any other score as a decimal."""
    if cell is None:
        return "-"
    return f"{cell['value']:.1%}" if isinstance(cell, dict) else f"{cell:.3f}"


def format_interval(cell: Any) -> str:
    return f"{100 * cell['low']:.0f}-{100 * cell['high']:.0f}" if isinstance(cell, dict) else ""
