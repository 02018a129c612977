"""Output formatting. User text is never interpreted as markup or terminal escapes."""

import json
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console, ConsoleRenderable, RenderHook
from rich.table import Column, Table
from rich.text import Text

from refexp.escaping import escape_controls
from refexp.evaluation import tables
from refexp.results import Description, Detection, Match, Question

_STATUS_STYLES = {"found": "green", "ambiguous": "yellow", "absent": "red"}
_UNLIMITED_WIDTH = 10_000


class EscapeControls(RenderHook):
    """Escapes control characters in log messages, which may quote user files."""

    def process_renderables(self, renderables: list[ConsoleRenderable]) -> list[ConsoleRenderable]:
        for item in renderables:
            if isinstance(item, Text):
                item.plain = escape_controls(item.plain, keep_newlines=True)
        return renderables


def print_json(document: object) -> None:
    print(json.dumps(document, allow_nan=False), flush=True)


def print_line(text: str) -> None:
    _create_console().print(_to_safe_text(text, keep_newlines=True), soft_wrap=True)


def print_matches(matches: Sequence[Match]) -> None:
    _print_rows([{"Phrase": _to_safe_text(m.phrase), **_format_match(m)} for m in matches])


def print_ranking(rows: Sequence[tuple[str, Match]]) -> None:
    """Print (file name, match) rows, which are sorted best first."""
    _print_rows(
        [
            {"Rank": Text(str(rank)), "File": _to_safe_text(name), **_format_match(match)}
            for rank, (name, match) in enumerate(rows, start=1)
        ]
    )


def print_detections(detections: Sequence[Detection]) -> None:
    if not detections:
        print_line("Nothing was detected.")
    _print_rows(
        [
            {
                "Index": Text(str(detection.index)),
                "Label": _to_safe_text(detection.label),
                "Score": Text(f"{detection.score:.0%}"),
                "Box": _format_boxes(detection.box),
            }
            for detection in detections
        ]
    )


def _format_match(match: Match) -> dict[str, Text]:
    reason = f" ({match.ambiguity_reason.replace('_', ' ')})" if match.ambiguity_reason else ""
    scores = match.scores if len(match.scores) > 1 else ()
    return {
        "Status": Text(match.status + reason, _STATUS_STYLES[match.status]),
        "Confidence": Text("-" if match.index is None else f"{match.confidence:.0%}"),
        "Presence": Text(f"{match.presence_score:.0%}"),
        "Index": Text(", ".join(map(str, match.indexes)) or "-"),
        "Box": _format_boxes(*match.boxes),
        "Scores": Text(", ".join(f"{score:.0%}" for score in scores)),
        "Context": _format_boxes(match.context),
        "Unparsed": _to_safe_text(" ".join(match.unparsed_words)),
    }


def _print_rows(rows: Sequence[dict[str, Text]]) -> None:
    """Print rows of cells by heading, omitting the columns that are empty in every row."""
    if not rows:
        return
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    table = _create_table(headings)
    for row in rows:
        table.add_row(*(row[heading] for heading in headings))
    _create_console().print(table)


def print_question(match: Match, question: Question) -> None:
    among = ",".join(str(candidate.index) for candidate in question.candidates)
    print_line(escape_controls(f"{match.phrase}: {question.text} (reply with --among {among})"))


def print_descriptions(descriptions: Sequence[Description]) -> None:
    if not descriptions:
        print_line("There is nothing to describe.")
        return
    table = _create_table(["Index", "Phrase", "Unambiguous", "Confidence", "Box"])
    for description in descriptions:
        table.add_row(
            str(description.index),
            _to_safe_text(description.text),
            Text("yes", "green") if description.unambiguous else Text("no", "yellow"),
            f"{description.confidence:.0%}",
            _format_boxes(description.box),
        )
    _create_console().print(table)


def print_scores(scores: tables.Scores, *, show_all: bool) -> None:
    """Print the summary tables of the test splits, or every table if `show_all`."""
    console = _create_console()
    origin = f", fine-tuned from {scores['started_from']}" if scores["started_from"] else ""
    mode = f", in {scores['mode']} mode" if "mode" in scores else ""  # older files have none
    print_line(f"Model {scores['model']}{origin}{mode}. In brackets: 95% intervals.")
    for name, split in scores["splits"].items():
        for key, table in tables.build_split_tables(split).items():
            if show_all or (key in tables.SUMMARY_TABLES and name != "val"):
                console.print()
                console.print(
                    _to_safe_text(f"{table.title}: {name}, {split['images']:,} images", "bold")
                )
                console.print(_build_score_table(table))
    print_line("\n".join(["", *scores["notes"]]))


def print_grounding_scores(scores: tables.Scores) -> None:
    console = _create_console()
    print_line(f"Model {scores['model']}, boxes: {scores['boxes']}, mode: {scores['mode']}.")
    print_line("In brackets: 95% intervals.")
    for name, split in scores["splits"].items():
        title = f"{name}, {split['images']:,} images{tables.format_model_labeled_suffix(split)}"
        table = _create_table(["Metric"], ["Score", "Phrases"])
        kinds = {f"kind {kind}": estimate for kind, estimate in split["kinds"].items()}
        for metric, estimate in (split["metrics"] | kinds).items():
            count = estimate["count"] if estimate else 0
            table.add_row(_to_safe_text(metric), _format_with_interval(estimate), f"{count:,}")
        console.print()
        console.print(_to_safe_text(title, "bold"))
        console.print(table)
    print_line("\n".join(["", *scores["notes"]]))


def _build_score_table(scores: tables.Table) -> Table:
    table = _create_table(scores.keys, scores.columns)
    for names, cells in scores.rows:
        # Only the first column shows its interval, so that the table fits a terminal.
        table.add_row(
            *map(_to_safe_text, names),
            _format_with_interval(cells[0]),
            *map(tables.format_score, cells[1:]),
        )
    return table


def _format_with_interval(cell: Any) -> str:
    interval = tables.format_interval(cell)
    return f"{tables.format_score(cell)} ({interval})" if interval else tables.format_score(cell)


def _create_table(headings: Sequence[str], number_headings: Sequence[str] = ()) -> Table:
    columns = [Column(heading, overflow="fold") for heading in headings]
    columns += [Column(heading, justify="right", overflow="fold") for heading in number_headings]
    return Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )


def _format_boxes(*boxes: Sequence[float] | None) -> Text:
    formatted = (
        f"[{', '.join(f'{value:.0f}' for value in coordinates)}]"
        for coordinates in boxes
        if coordinates
    )
    return Text(" ".join(formatted) or "-")


def _to_safe_text(text: str, style: str = "", *, keep_newlines: bool = False) -> Text:
    encoding = _create_console().encoding  # may not represent every character
    escaped = (
        escape_controls(text, keep_newlines=keep_newlines)
        .encode(encoding, "backslashreplace")
        .decode(encoding)
    )
    return Text(escaped, style)


def _create_console() -> Console:
    """Return a console that does not wrap rows when output is redirected."""
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=_UNLIMITED_WIDTH)
