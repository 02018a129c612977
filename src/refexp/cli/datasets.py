"""`evaluate`, `validate` and `label`: one pass over a dataset."""

import importlib
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import refexp
from refexp.cli.options import (
    Bundle,
    Candidates,
    Data,
    Device,
    InferenceMode,
    Json,
    Masks,
    Overrides,
    Params,
    PhraseStyle,
    check_output_path,
    load_dataset_config,
)
from refexp.errors import InputError
from refexp.escaping import escape_controls

if TYPE_CHECKING:
    from refexp.data.dataset import Dataset


def evaluate_dataset(
    data: Data,
    bundle: Bundle = None,
    split: Annotated[
        str, Option(metavar="NAME", help="'test' is every test split, and 'all' every split.")
    ] = "test",
    as_json: Json = False,
    report_path: Annotated[
        Path | None, Option("--report", metavar="OUT.html", help="Also write the HTML report.")
    ] = None,
    candidates: Annotated[
        str | None,
        Option(metavar="NAME", help="given, or with it one source of boxes. Default: all."),
    ] = None,
    grounding_only: Annotated[
        bool,
        Option(
            "--grounding-only",
            help="Only the headline scores of the data's phrases, and only with the boxes of "
            "--candidates (default: the model's own).",
        ),
    ] = False,
    mode: InferenceMode = "accurate",
    device: Device = None,
    params: Params = None,
    overrides: Overrides = None,
) -> None:
    """Score a model on a dataset."""
    from refexp.cli import printing
    from refexp.data.reading import read_data
    from refexp.data.synthetic.phrases import add_generated_phrases

    config = load_dataset_config(data, params, overrides)
    if report_path:
        if grounding_only:
            raise InputError("--report needs every score; remove it or --grounding-only")
        check_output_path(report_path, data, params)
    if config.evaluate.generation and not grounding_only:  # fail early if the extra is missing
        importlib.import_module("refexp.evaluation.caption_metrics")
    dataset = add_generated_phrases(read_data(config.prepare))
    splits = _select_splits(dataset, split)

    from refexp.evaluation.evaluator import evaluate_model
    from refexp.evaluation.grounding import evaluate_grounding
    from refexp.evaluation.report import write_report
    from refexp.evaluation.scores import compute_scores

    model = refexp.load(
        bundle, device=device, candidates=None if candidates == "given" else candidates, mode=mode
    )
    if grounding_only:
        source = candidates or model.candidates
        scores = evaluate_grounding(model, dataset, splits, source, config.evaluate)
        (printing.print_json if as_json else printing.print_grounding_scores)(scores)
        return
    sources = [s for s in model.sources if candidates in (None, s) or s == "given"]
    run = evaluate_model(model, dataset, splits, config.evaluate, sources=sources)
    scores = compute_scores(run, config.evaluate)
    if report_path:
        write_report(run, scores, config.evaluate, report_path)
    if as_json:
        printing.print_json(scores)
    else:
        printing.print_scores(scores, show_all=True)


def _select_splits(dataset: Dataset, name: str) -> list[str]:
    """Return the splits that `name` selects, after validating their boxes and phrases."""
    from refexp.data.checks.boxes import find_invalid_boxes
    from refexp.data.problems import raise_errors
    from refexp.text import check_phrases

    test_splits = [split for split in dataset.splits if split not in ("train", "val")]
    splits = {"all": dataset.splits, "test": test_splits}.get(name, [name])
    records = [r for r in dataset.records if r.split in splits and r.image]
    phrases = [phrase for record in records for phrase in record.phrases]
    if not any(record.phrases for record in dataset.records):
        raise InputError("the data has no phrases; if it should, set prepare.phrase_field")
    if not phrases:
        raise InputError(
            f"there is no phrase with a photograph in split {name!r}; "
            f"the data's splits are {', '.join(dataset.splits)}"
        )
    raise_errors(find_invalid_boxes(records))
    for phrase in phrases:
        try:
            check_phrases([phrase.text])
        except InputError as error:
            raise InputError(f"{phrase.origin}: {error}") from None
    return splits


def validate_dataset(
    data: Data, as_json: Json = False, params: Params = None, overrides: Overrides = None
) -> None:
    """List every problem in a dataset, by file and row."""
    from refexp.cli import printing
    from refexp.data.validation import check_data

    problems = check_data(load_dataset_config(data, params, overrides).prepare)
    error_count = sum(problem.severity == "error" for problem in problems)
    counts = {"errors": error_count, "warnings": len(problems) - error_count}
    if as_json:
        printing.print_json({**counts, "problems": [asdict(problem) for problem in problems]})
    else:
        totals = ", ".join(
            f"{count:,} {name[:-1] if count == 1 else name}" for name, count in counts.items()
        )
        for line in (*problems, f"{data}: {totals}"):
            printing.print_line(escape_controls(str(line)))
    if error_count:
        raise Exit(2)


def label_boxes(
    data: Data,
    output_path: Annotated[
        Path, Option("--out", metavar="FILE", help="Where to write the labels.")
    ],
    format: Annotated[
        str | None,
        Option(
            metavar="NAME", help="csv, coco, odvg, refer, yolo or label-studio. Default: by suffix."
        ),
    ] = None,
    classes: Annotated[
        str | None,
        Option(metavar="NAMES", help="In images without boxes, label only these: mug,kettle."),
    ] = None,
    style: PhraseStyle = "short",
    masks: Masks = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace FILE even if it holds someone's work.")
    ] = False,
    bundle: Bundle = None,
    as_json: Json = False,
    candidates: Candidates = None,
    mode: InferenceMode = "accurate",
    device: Device = None,
    params: Params = None,
    overrides: Overrides = None,
) -> None:
    """Write a phrase for every box of a dataset."""
    from refexp.cli import printing
    from refexp.labelling import label
    from refexp.labelling.destination import Destination

    config = load_dataset_config(data, params, overrides)
    Destination(output_path, data, format, overwrite, masks)  # validate before loading the model
    model = refexp.load(bundle, device=device, candidates=candidates, mode=mode)
    summary = label.label(
        model,
        config.prepare,
        output_path,
        format,
        overwrite=overwrite,
        style=style,
        masks=masks,
        classes=None if classes is None else [name.strip() for name in classes.split(",")],
    )
    if as_json:
        printing.print_json(asdict(summary))
    else:
        printing.print_line(str(summary))
