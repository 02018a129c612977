"""Realization of selectors, ranks, zones, rows and columns."""

from collections.abc import Callable, Sequence

from refexp.language.en.lexicon import sample_entry
from refexp.language.en.mention import Mention, Tokens, make_tokens
from refexp.language.tagging import Role
from refexp.structures.parse_tree import LAYOUT_SELECTORS, GridLines

OPPOSITE = {
    "left": "right", "right": "left", "top": "bottom", "bottom": "top",
    "front": "back", "back": "front",
}  # fmt: skip
SIZES = ("largest", "smallest", "tallest", "shortest", "widest", "narrowest")
_LEVELS = {"top": ("top", "upper"), "bottom": ("bottom", "lower")}
_POSITION_STARTS = {
    "on", "in", "at", "to", "near", "towards", "closest", "nearest", "furthest", "farthest",
}  # fmt: skip


def has_ordinal(mention: Mention) -> bool:
    return mention.entity.rank > 1 or bool(mention.entity.listed_ranks)


def realize_selection(mention: Mention) -> tuple[Tokens, list[Tokens]]:
    """Return the tokens that precede the noun, and the phrases that follow it."""
    entity, zone = mention.entity, mention.entity.zone
    is_extreme = entity.selector in ("left", "right") and not has_ordinal(mention)
    if (
        is_extreme
        and entity.row == GridLines("middle")
        and not entity.column
        and not zone
        and not entity.selector_negated
        and mention.sample_bernoulli(0.7)
    ):
        before, after = mention.split_template("middle side", SIDE=str(entity.selector))
        return before, [after] if after else []
    before, after = _realize_selector(mention)
    phrases = [after] if after else []
    if zone:
        is_simple = not has_ordinal(mention) and not entity.selector_negated
        is_side = entity.selector in ("left", "right") and zone in ("front", "back")
        is_center = entity.selector == "middle" and zone not in ("left", "right")
        if is_simple and (is_side or is_center):  # "the front left wheel"
            words = mention.sample_tokens(*((zone, "rear") if zone == "back" else (zone,)))
            side = mention.sample_tokens(str(entity.selector), *["center"] * is_center)
            words = words + side if mention.sample_bernoulli(0.7) else side + words
            is_prenominal = mention.sample_bernoulli(0.6)
            before = words if is_prenominal else []
            lead = mention.sample_tokens("in the", "at the", "on the", *[""] * mention.informal)
            phrases = [] if is_prenominal else [lead + words]
        else:
            phrases.append(_realize_position(mention, zone))
    return before, phrases + _realize_grid(mention)


def realize_ranks(mention: Mention, *, ordinal: bool = True) -> Tokens:
    """Realize the entity's positions: "second", "second to fourth", "first and third"."""
    ranks = mention.entity.ranks if has_ordinal(mention) else [1]
    return _realize_numbers(mention, ranks or [mention.entity.rank], Role.RANK, ordinal=ordinal)


def _realize_numbers(
    mention: Mention, values: Sequence[int], role: Role, *, ordinal: bool
) -> Tokens:
    sample: Callable[..., Tokens] = mention.sample_ordinal if ordinal else mention.sample_cardinal
    digit_prob = float(mention.sample_bernoulli(0.25 if ordinal else 0.7))
    tokens = sample(values[0], role, digit_prob=digit_prob)
    is_range = len(values) > 1 and values[-1] - values[0] == len(values) - 1
    if is_range and mention.sample_bernoulli({2: 0.1, 3: 0.8}.get(len(values), 1)):
        words = ("to", "to", "through", *["to the", "through the", "up to the"] * ordinal)
        connective = mention.sample_tokens(*words, *["-"] * int(digit_prob))
        return tokens + connective + sample(values[-1], Role.RANGE_END, digit_prob=digit_prob)
    article = "the" if ordinal and mention.sample_bernoulli(0.25) else ""
    for value in values[1:]:
        is_last = value == values[-1]
        connective = mention.sample_tokens(*(("and",) * 4 + (", and",) if is_last else (",",)))
        tokens += connective + make_tokens(article) + sample(value, role, digit_prob=digit_prob)
    return tokens


def _realize_selector(mention: Mention) -> tuple[Tokens, Tokens]:
    entity, selector = mention.entity, mention.entity.selector
    if selector is None:
        return [], []
    is_position = selector not in (*SIZES, *LAYOUT_SELECTORS) and not has_ordinal(mention)
    if entity.selector_negated and is_position and mention.sample_bernoulli(0.6):
        return [], mention.fill_template("is not") + _realize_position(mention, selector)
    before, after = _realize_affirmative(mention, selector)
    if entity.selector_negated:
        section = "not selector" if before else "is not"
        return [], mention.fill_template(section, before) + after
    if not before and after[0].word in _POSITION_STARTS and mention.sample_bernoulli(0.2):
        # The posture of a person or an animal is a modifier, so it is not used as a filler.
        is_posed = not mention.is_being and mention.sample_bernoulli(0.4)
        after = mention.fill_template("located" if is_posed else "is") + after
    return before, after


def _realize_affirmative(mention: Mention, selector: str) -> list[Tokens]:
    entity, is_ranked = mention.entity, has_ordinal(mention)
    values: dict[str, str | Tokens] = {"NTH": realize_ranks(mention)}
    if selector in LAYOUT_SELECTORS:
        return mention.split_template(f"{'ranked ' * is_ranked}layout {selector}", **values)
    if selector in SIZES:
        if not (is_ranked or entity.zone) and mention.sample_bernoulli(0.35):
            return [mention.fill_template(f"{selector} plain"), []]
        values["DEGREE"] = sample_entry(f"{selector} most", mention.rng)
        return mention.split_template(f"{'ranked ' * is_ranked}superlative", **values)
    values |= _sample_placeholders(mention, selector)
    # Without a direction, ordinals count from the left, or from the top within a column.
    start = "top" if entity.column and not entity.row else "left"
    bare_prob = 0.5 if entity.row or entity.column or entity.count > 1 else 0.17
    if (
        selector in (start, OPPOSITE[start])
        and mention.sample_bernoulli(bare_prob)
        and (entity.count or is_ranked)
    ):
        end = "start" if selector == start else "end"
        is_penultimate = (end, entity.rank, entity.count) == ("end", 2, 1)
        if is_penultimate and mention.sample_bernoulli(0.4):
            return mention.split_template("penultimate")
        return mention.split_template(f"{'ranked ' * is_ranked}from {end}", **values)
    if not is_ranked:
        return mention.split_template("corner" if "_" in selector else selector, **values)
    if selector not in OPPOSITE:
        return mention.split_template(
            f"ranked {'corner' if '_' in selector else selector}", **values
        )
    if mention.sample_bernoulli(0.2 if entity.count > 1 else 0.06):
        values["RANK"] = realize_ranks(mention, ordinal=False)
        return mention.split_template("numbered position", **values)
    return mention.split_template(f"ranked {selector}", **values)


def _sample_placeholders(mention: Mention, selector: str) -> dict[str, str]:
    level, _, side = selector.rpartition("_")
    values = {"SIDE": side, "OPPOSITE": OPPOSITE.get(side, "")}
    if level:
        values["LEVEL"] = mention.rng.choice(_LEVELS[level])
        values["FARLEVEL"] = mention.rng.choice(_LEVELS[OPPOSITE[level]])
    return values


def _realize_position(mention: Mention, selector: str) -> Tokens:
    name = "corner" if "_" in selector else "side" if selector in ("left", "right") else selector
    return mention.fill_template(f"at {name}", **_sample_placeholders(mention, selector))


def _realize_grid(mention: Mention) -> list[Tokens]:
    axes = [("row", mention.entity.row), ("column", mention.entity.column)]
    axes = axes[::-1] if mention.sample_bernoulli(0.25) else axes
    style = mention.rng.choice(("ordinal", "ordinal", "cardinal"))
    phrases: list[Tokens] = []
    for axis, lines in axes:
        if lines is None:
            continue
        words = realize_lines(mention, axis, lines, style)
        if phrases and not lines.negated and not any(g and g.negated for _, g in axes):
            phrases[0] += mention.fill_template("second line", words)
        else:
            lead = mention.fill_template("is not") if lines.negated else []
            phrases.append(lead + mention.fill_template("in line", words))
    return phrases


def realize_lines(mention: Mention, axis: str, lines: GridLines, style: str = "ordinal") -> Tokens:
    """Realize rows or columns as a noun phrase: "the second row from the bottom", "column 3"."""
    is_row, count = axis == "row", len(lines.ranks)
    role = Role.ROW if is_row else Role.COLUMN
    values: dict[str, str | Tokens] = {
        "LINE": sample_entry(f"{'plural ' * (count > 1)}{axis} word", mention.rng),
        "SIDE": lines.origin,
        "EXTREME": sample_entry(f"{lines.origin} line", mention.rng),
        "NTH": _realize_numbers(mention, lines.ranks, role, ordinal=True),
        "RANK": _realize_numbers(mention, lines.ranks, role, ordinal=False),
        "COUNT": mention.sample_cardinal(count, Role.ROW_COUNT if is_row else Role.COLUMN_COUNT),
        "PENULTIMATE": [
            token._replace(role=role, mention=mention) if index == 0 else token
            for index, token in enumerate(mention.sample_tokens("penultimate", "next to last"))
        ],
    }
    end = {"top": "start", "left": "start", "bottom": "end", "right": "end"}.get(lines.origin)
    is_prefix = lines.ranks == tuple(range(1, count + 1))
    if count > 1 and is_prefix and (lines.origin == "middle" or mention.sample_bernoulli(0.75)):
        values["NTH"] = mention.sample_ordinal(1, role)
        section = f"lines from {end}" if end else "extreme lines"
    elif lines.ranks == (1,) and (end != "start" or mention.sample_bernoulli(0.55)):
        section = "last line" if end == "end" and mention.sample_bernoulli(0.3) else "extreme line"
    elif end == "start" and mention.sample_bernoulli(0.8):
        section = f"{style} line"
    elif end == "end" and mention.sample_bernoulli(0.25):
        section = "penultimate line" if lines.ranks == (2,) else "line from end"
    else:
        section = "line from side"
    return mention.fill_template(section, **values)
