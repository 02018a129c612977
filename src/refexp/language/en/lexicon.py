"""Loading and sampling of the grammar's text files, each a series of `[name]` sections.

In `lists/`, commas or newlines separate the entries. In `templates/`, semicolons or newlines do;
`3*` triples the weight of an entry, `(a|b|)` is a uniform choice, and `<name>` samples another
section of either kind.
"""

import re
from functools import cache
from pathlib import Path
from random import Random

VERB_SECTIONS = ("posture", "going", "handling", "handled", "doing", "does", "action", "contact")
# The sections that share words with request verbs: "open", "water", "label".
CONTENT_SECTIONS = ("adjective", "thing", "container", "part", "stuff", "clothing", "support")
_NON_ENGLISH_FILES = ("foreign", "nonsense")
_REFERENCE = re.compile(r"<([^<>]+)>")
_CHOICE = re.compile(r"\(([^()]*)\)")
_WEIGHTED = re.compile(r"(?:(\d+)\*)?\s*(.*)")
_WORD = re.compile(r"[a-z]+(?:'[a-z]+)?|[#-]")
# The words that each placeholder of a template can stand for, where a suffix may be attached.
_PLACEHOLDER_VALUES = {
    "SIDE": ("left", "right", "top", "bottom", "front", "back"),
    "BE": ("is", "are"),
    "DO": ("do", "does"),
    "~": ("", "s"),
}


@cache
def _load_files() -> dict[tuple[str, str], dict[str, list[str]]]:
    """Return the sections of each file, by its directory and stem."""
    files: dict[tuple[str, str], dict[str, list[str]]] = {}
    for directory, separator in (("lists", ","), ("templates", ";")):
        for path in sorted((Path(__file__).parent / directory).glob("*.txt")):
            sections = files[directory, path.stem] = {}
            for line in path.read_text(encoding="utf-8").splitlines():
                if line.startswith("["):
                    entries = sections[line.strip("[]")] = []
                elif line and not line.startswith("# "):
                    for entry in line.split(separator):
                        [(weight, text), *_] = _WEIGHTED.findall(entry.strip())
                        entries += [text] * int(weight or 1)
    return files


@cache
def load_sections() -> dict[str, list[str]]:
    return {name: entries for file in _load_files().values() for name, entries in file.items()}


@cache
def get_section_entries(*names: str) -> frozenset[str]:
    return frozenset(entry for name in names for entry in load_sections()[name])


def is_in_section(noun: str, *names: str) -> bool:
    """Return whether `noun`, or its last word, is an entry of one of the named sections."""
    entries = get_section_entries(*names)
    return noun in entries or noun.rpartition(" ")[2] in entries


def sample_entry(name: str, rng: Random) -> str:
    """Sample one entry of section `name`, with its choices and references resolved."""
    text = rng.choice(load_sections()[name])
    while "(" in text:
        text = _CHOICE.sub(lambda match: rng.choice(match[1].split("|")), text)
    if "<" in text:
        text = _REFERENCE.sub(lambda match: sample_entry(match[1], rng), text)
    return " ".join(text.split())


@cache
def get_template_words(stem: str) -> frozenset[str]:
    """Return every word that `templates/<stem>.txt` can produce, through references too."""
    pending, visited = set(_load_files()["templates", stem]), set()
    while pending:
        visited |= pending
        pending = set(_REFERENCE.findall(" ".join(get_section_entries(*sorted(pending))))) - visited
    return _extract_words(" ".join(get_section_entries(*sorted(visited))))


@cache
def get_grammar_words() -> frozenset[str]:
    """Return every English word in the lists and templates."""
    files = (file for (_, stem), file in _load_files().items() if stem not in _NON_ENGLISH_FILES)
    return _extract_words(" ".join(get_section_entries(*(name for file in files for name in file))))


def _extract_words(text: str) -> frozenset[str]:
    parts = set(re.split(r"[\s()|]+", _REFERENCE.sub("", text)))
    for placeholder, values in _PLACEHOLDER_VALUES.items():
        parts |= {p.replace(placeholder, v) for p in parts if placeholder in p for v in values}
    words = {part.removesuffix("'s") for part in parts if _WORD.fullmatch(part)}
    return frozenset(words | {word.replace("'", "") for word in words})
