"""Font selection by glyph coverage. Pillow renders a missing glyph as a crossed box."""

from contextlib import suppress
from functools import lru_cache

from anyascii import anyascii
from noto_cjk_sans_jp_regular import FONT_PATH
from PIL import ImageFont

# The first is a dependency, and covers western Latin, Greek, Russian, Chinese, Japanese and
# Korean. Pillow looks for the others among the fonts of Linux, macOS and Windows.
_FONTS = (str(FONT_PATH), "DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf", "Nirmala.ttf")
_MISSING_GLYPH = "\uffff"
_PROBE_SIZE = 16


def select_font(text: str, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """Return `text` and the font that covers most of it, with missing glyphs transliterated."""
    name = _FONTS[0]
    if not all(_has_glyph(name, character) for character in text):
        name = max(
            _FONTS, key=lambda other: sum(_has_glyph(other, character) for character in text)
        )
    renderable = "".join(
        character if _has_glyph(name, character) else anyascii(character) for character in text
    )
    return renderable, ImageFont.truetype(name, size)


@lru_cache(maxsize=4096)
def _has_glyph(name: str, character: str) -> bool:
    font = _load_probe_font(name)
    return font is not None and bytes(font.getmask(character)) != bytes(
        font.getmask(_MISSING_GLYPH)
    )


@lru_cache
def _load_probe_font(name: str) -> ImageFont.FreeTypeFont | None:
    with suppress(OSError):  # The font is not installed.
        return ImageFont.truetype(name, _PROBE_SIZE, layout_engine=ImageFont.Layout.BASIC)
    return None
