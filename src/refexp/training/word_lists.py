"""The two lists of words that ship with the trainer."""

from importlib.resources import files


def _read_words(name: str) -> tuple[str, ...]:
    return tuple((files("refexp.training") / name).read_text(encoding="utf-8").split())


OBJECT_NOUNS = _read_words("things.txt")
"""Common objects outside COCO's classes, which teach the listener to trust unlabeled nouns."""

INSULTS = _read_words("insults.txt")
"""Insults, obscenities and guesses at ethnicity: accepted as input, but never generated."""
