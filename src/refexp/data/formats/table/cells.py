"""Cell parsing and escaping: null values, plain text and lists of phrases."""

import ast
import re

from refexp.errors import InputError

# How pandas, databases and spreadsheets write an empty cell. "NA" may be a label; see `sheets`.
_EMPTY = re.compile(r"nan|n/a|null|none|<na>|\\n|-|#(n/a|ref!|value!|name\?|div/0!)", re.IGNORECASE)
_FORMULA = re.compile(r"[=+\-@\t\r]")  # spreadsheets evaluate cells with these prefixes
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_LIST_OF_TEXTS = re.compile(rf"(?:c?\(|[\[{{])\s*(?:{_QUOTED}[\s,]*)*[)\]}}]", re.DOTALL)
_MALFORMED_LIST = re.compile(r"\[[^\]]*[,{].*\]", re.DOTALL)


def escape_cell(text: str) -> str:
    """Prefix an apostrophe if `text` would parse as a formula, a null value or a list."""
    return f"'{text}" if _needs_escaping(text) else text


def unescape_cell(cell: str) -> str:
    """Invert `escape_cell`, and return "" for a null value."""
    if cell.startswith("'") and _needs_escaping(cell):
        return cell[1:]
    return "" if _EMPTY.fullmatch(cell) else cell


def parse_text_list(cell: str) -> list[str]:
    """Parse one string, or a list of strings in Python, numpy, JSON or R syntax."""
    if _LIST_OF_TEXTS.fullmatch(cell):
        try:
            return [ast.literal_eval(text) for text in re.findall(_QUOTED, cell, re.DOTALL)]
        except SyntaxError, ValueError:
            pass
    elif not _MALFORMED_LIST.fullmatch(cell):
        return [unescape_cell(cell)]
    raise InputError(f"{cell!r} looks like a list. Give each phrase a row of its own")


def _needs_escaping(text: str) -> bool:
    unquoted = text.lstrip("'")
    reserved_patterns = (_EMPTY, _LIST_OF_TEXTS, _MALFORMED_LIST)
    return bool(_FORMULA.match(unquoted)) or any(
        pattern.fullmatch(unquoted) for pattern in reserved_patterns
    )
