"""The text of the question that asks which candidate was meant."""

from collections.abc import Sequence

MAX_OPTIONS = 4


def format_question(options: Sequence[str]) -> str:
    *others, last = (
        text if text.startswith(("the ", "a ", "an ")) else f"the {text}" for text in options
    )
    return f"Do you mean {', '.join(others)} or {last}?"
