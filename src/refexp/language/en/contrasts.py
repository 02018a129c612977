"""Attributes that exclude each other, so that one is judged against its alternatives."""

import itertools

_GROUPS = """
red, orange, yellow, green, blue, purple, pink, brown, black, white, grey
wooden, metal, plastic, glass, ceramic, paper, cardboard, leather, fabric, stone, brick, wicker
striped, checkered, floral, dotted, plain
standing, sitting, lying down, walking, running, jumping, kneeling, flying, swimming
round, square, triangular
open, closed
empty, full
switched on, switched off
lit, unlit
clean, dirty
wet, dry
broken, intact
sliced, whole
peeled, unpeeled
cooked, raw
ripe, unripe
folded, unfolded
rolled up, spread out
upright, upside down, lying on its side
parked, driving
asleep, awake
smiling, serious
young, old
male, female
transparent, opaque
dark, light
"""
_SYNONYMS = {
    "gray": "grey", "wood": "wooden", "steel": "metal", "metallic": "metal", "iron": "metal",
    "aluminium": "metal", "aluminum": "metal", "china": "ceramic", "porcelain": "ceramic",
    "cloth": "fabric", "upholstered": "fabric", "concrete": "stone", "marble": "stone",
    "plaid": "checkered", "checked": "checkered", "spotted": "dotted", "seated": "sitting",
    "lying": "lying down", "laying": "lying down", "circular": "round", "rectangular": "square",
    "opened": "open", "shut": "closed", "filled": "full", "turned on": "switched on",
    "turned off": "switched off", "on": "switched on", "off": "switched off", "cut": "sliced",
    "chopped": "sliced", "sleeping": "asleep", "rolled": "rolled up", "elderly": "old",
    "older": "old", "younger": "young", "clear": "transparent",
}  # fmt: skip
_GROUP_BY_ATTRIBUTE = {
    attribute: line.split(", ")
    for line in _GROUPS.strip().splitlines()
    for attribute in line.split(", ")
}
_PARTICLES = ("on", "off")  # an attribute only on their own, and otherwise a preposition


def find_contrasts(modifier: str) -> tuple[str, list[str]] | None:
    """Return the attribute in `modifier` and its alternatives, or None if it has no known one."""
    words = modifier.replace("-", " ").split()
    pairs = [f"{first} {second}" for first, second in itertools.pairwise(words)]
    # The last word is the head: "dark" in "dark brown" is not contrasted with "light".
    singles = [word for word in reversed(words) if word not in _PARTICLES]
    attributes = [_SYNONYMS.get(text, text) for text in (" ".join(words), *pairs, *singles)]
    for attribute in attributes:
        if group := _GROUP_BY_ATTRIBUTE.get(attribute):
            return attribute, [other for other in group if other not in attributes]
    return None


def attach_modifier(modifier: str, noun: str) -> str:
    """Return a caption of `noun` with `modifier`: "closed laptop", "dog lying on its side"."""
    first, *rest = modifier.split()
    is_clause = len(rest) > 1 or (bool(rest) and first.endswith("ing")) or first in _PARTICLES
    return f"{noun} {modifier}" if is_clause else f"{modifier} {noun}"
