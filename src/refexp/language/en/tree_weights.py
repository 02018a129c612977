"""The sampling weights of random parse trees."""

from refexp.structures.parse_tree import Preposition

TARGET_KINDS = {
    "person": 22, "animal": 8, "object": 46, "clothing": 6, "body part": 4, "part": 6,
    "region": 0.7, "depiction": 0.8, "scene": 3, "": 5,
}  # fmt: skip
OBJECT_KINDS = {
    "given": 34, "thing": 22, "container": 7, "support": 6, "vehicle": 7, "compound": 6, "stuff": 3,
    "interface": 2, "class name": 1.5, "measured": 4, "joined": 7, "branded": 1.5,
    "dictionary": 9,
}  # fmt: skip
LANDMARK_KINDS = {"object": 6, "person": 2, "animal": 0.7, "scene": 1, "same": 2.5, "": 0.15}
LANDMARK_KINDS |= {"body part": 0.7, "part": 0.5}
SPATIAL_PREPOSITIONS: dict[Preposition, float] = {
    "left_of": 4, "right_of": 4, "just_left_of": 1.5, "just_right_of": 1.5, "above": 3, "below": 4,
    "behind": 4, "in_front_of": 4, "next_to": 10, "nearest": 4, "farthest": 2, "between": 4,
}  # fmt: skip
QUERY_PREPOSITIONS: dict[Preposition, float] = {**SPATIAL_PREPOSITIONS, "on": 3, "in": 2}
# For each kind of noun: the weight of each preposition, and the weights of its landmark's kinds.
_Links = dict[Preposition, tuple[float, dict[str, float]]]
_POSSESSION_KINDS = {
    "part": 5,
    "object": 5,
    "stuff": 1,
    "person": 1,
    "animal": 0.4,
    "wrapping": 0.5,
    "": 0.15,
}
_WORN_KINDS = {
    "clothing": 10,
    "object": 5.5,
    "body part": 1.3,
    "animal": 0.5,
    "person": 0.3,
    "": 0.2,
}
OBJECT_LINKS: _Links = {
    "on": (
        20,
        {"support": 6, "object": 4, "body part": 1.3, "part": 0.7, "person": 0.3, "same": 0.3},
    ),
    "in": (11, {"container": 6, "scene": 2, "object": 1.5}),
    "with": (24, _POSSESSION_KINDS),
    "of": (7, {"person": 6, "animal": 1, "grip": 2}),
}
LINKS_BY_KIND: dict[str, _Links] = {
    "person": {
        "with": (85, _WORN_KINDS),
        "on": (13, {"support": 5, "vehicle": 3, "animal": 1, "object": 1}),
        "in": (5, {"scene": 3, "vehicle": 1}),
    },
    "animal": {
        "with": (25, {"clothing": 2, "object": 3, "body part": 3, "person": 2}),
        "on": (15, {"support": 5, "object": 2, "body part": 2}),
        "in": (10, {"scene": 3, "container": 1}),
        "of": (4, {"person": 1}),
    },
    "clothing": {
        "of": (120, {"person": 8, "animal": 1}),
        "on": (30, {"person": 1, "support": 1, "body part": 1, "animal": 0.5}),
        "with": (25, {"part": 1}),
    },
    "body part": {
        "of": (400, {"person": 3, "animal": 3, "object": 1}),
        "with": (50, {"object": 1}),
        "on": (20, {"object": 1}),
    },
    "part": {
        "of": (250, {"object": 9, "scene": 1, "clothing": 1}),
        "on": (70, {"object": 3, "clothing": 1, "part": 1}),
        "with": (15, {"part": 1}),
    },
    "depiction": {
        "with": (90, {"object": 1, "person": 1, "animal": 1, "wrapping": 0.5}),
        "on": (20, {"support": 1}),
    },
    "grip": {"of": (5000, {"person": 4, "animal": 1})},
}
PHRASE_STYLES = {
    "description": 56, "order": 9, "grid": 8, "count": 2, "relation": 4.5, "comparison": 3,
    "exclusion": 6, "conjunction": 7, "list": 1.3, "function": 3,
}  # fmt: skip
