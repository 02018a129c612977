"""The supported languages, by ISO 639-1 code. A saved parser names the one that it parses."""

from refexp.language.base import Language
from refexp.language.en.english import English

LANGUAGES: dict[str, Language] = {"en": English()}
