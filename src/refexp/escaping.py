"""Escaping of user text for terminals and drawn labels."""

import unicodedata

# Embeddings, overrides and isolates, which reorder the text that follows them.
_BIDI_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def escape_controls(text: str, *, keep_newlines: bool = False) -> str:
    """Escape control characters in `text`, so a terminal does not interpret them."""

    def escape_character(character: str) -> str:
        is_control = unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp")
        is_control |= unicodedata.bidirectional(character) in _BIDI_CONTROLS
        return ascii(character)[1:-1] if is_control else character

    lines = text.split("\n") if keep_newlines else [text]
    return "\n".join("".join(map(escape_character, line)) for line in lines)
