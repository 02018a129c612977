"""English nouns, from singular to plural and back."""

from functools import cache, lru_cache

from refexp.language.en.lexicon import get_section_entries, load_sections

_SIBILANT_ENDINGS = ("ss", "x", "zz", "ch", "sh")


def find_head_index(words: list[str]) -> int:
    """Which word of a noun takes the plural: "coffee TABLE", but "BOWL of rice"."""
    return words.index("of", 1) - 1 if "of" in words[1:] else len(words) - 1


@lru_cache(4096)
def pluralize(noun: str) -> str:
    return _inflect_head(noun, to_plural=True)


@lru_cache(4096)
def singularize(noun: str) -> str:
    """A noun that is singular already, or has no singular ("scissors"), is returned as it is."""
    return noun if is_plural_only(noun) else _inflect_head(noun, to_plural=False)


def is_plural_only(noun: str) -> bool:
    words = noun.split()
    head = words[find_head_index(words)] if words else ""
    return head in get_section_entries("plural only") and not noun.endswith(
        ("wine glasses", "tree trunks")
    )


def pluralize_word(word: str) -> str:
    if word in _load_irregular_plurals():
        return _load_irregular_plurals()[word]
    if word.endswith("man"):
        return word[:-3] + "men"
    if word.endswith((*_SIBILANT_ENDINGS, "us")):
        return word + "es"
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return word[:-1] + "ies"
    return word if word.endswith("s") else word + "s"


def singularize_word(word: str) -> str:
    """The singular of a word that is known to be plural, so "glasses" gives "glass"."""
    if word in _load_irregular_singulars():
        return _load_irregular_singulars()[word]
    if (
        word in _load_irregular_plurals()
        or word.endswith("ss")
        or word in ("ramen", "abdomen", "specimen")
    ):
        return word
    if word.endswith("men"):
        return word[:-3] + "man"
    if word.endswith("ies") and len(word) > 4:
        return word[:-3] + "y"
    if word.endswith("es") and word[:-2].endswith(_SIBILANT_ENDINGS):
        return word[:-2]
    if word.endswith("us") and word not in ("menus", "emus", "tutus"):
        return word
    return word.removesuffix("s") or word


def _inflect_head(noun: str, *, to_plural: bool) -> str:
    words = noun.split()
    if words:
        head = find_head_index(words)
        words[head] = (pluralize_word if to_plural else singularize_word)(words[head])
    return " ".join(words)


@cache
def _load_irregular_plurals() -> dict[str, str]:
    return {singular: plural for singular, plural in map(str.split, load_sections()["irregular"])}  # noqa: C416


@cache
def _load_irregular_singulars() -> dict[str, str]:
    return {plural: singular for singular, plural in _load_irregular_plurals().items()}
