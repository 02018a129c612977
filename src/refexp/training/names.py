"""The name bank: a starting model's names, the built-in object nouns, and the user's."""

from collections.abc import Sequence
from pathlib import Path

import regex
import torch

from refexp.data.synthetic.category_phrases import normalize_category
from refexp.errors import InputError
from refexp.language.en.nouns import PARTS
from refexp.modeling.text.embeddings import Embed, NameEmbeddings
from refexp.training.word_lists import OBJECT_NOUNS


def extend_name_bank(
    parent: NameEmbeddings | None,
    classes: Sequence[str],
    file: Path | None,
    queries: Embed,
    vectors: Embed,
) -> NameEmbeddings:
    parts = {part for object_parts in PARTS.values() for part in object_parts}
    groups = [*read_names(file), *([name] for name in (*classes, *OBJECT_NOUNS, *sorted(parts)))]
    canonical_names = {name: group[0] for group in groups for name in group}
    canonical_names |= {group[0]: group[0] for group in groups}
    new_names = sorted(set(canonical_names).difference(parent.names if parent else ()))
    if parent and not new_names:
        return parent
    added = NameEmbeddings.embed(
        new_names, [canonical_names[name] for name in new_names], queries, vectors
    )
    if not parent:
        return added
    return parent._replace(
        names=parent.names + added.names,
        canonical_names=parent.canonical_names + added.canonical_names,
        queries=torch.cat([parent.queries, added.queries]),
        vectors=torch.cat([parent.vectors, added.vectors]),
    )


def read_names(file: Path | None) -> list[list[str]]:
    """Each line's names, without any gloss in brackets: "bat (animal)"."""
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines() if file else []
    except (OSError, UnicodeError) as error:
        raise InputError(f"the list of names {file} cannot be read: {error}") from None
    groups = (map(normalize_category, regex.sub(r"\(.*?\)", "", line).split(";")) for line in lines)
    return [names for group in groups if (names := list(filter(None, group)))]
