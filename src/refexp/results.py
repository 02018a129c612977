"""Result types, shared by the Python API, `--json` and HTTP."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, get_args

Style = Literal["short", "appearance", "full"]
STYLES: tuple[Style, ...] = get_args(Style)
Status = Literal["found", "ambiguous", "absent"]
AmbiguityReason = Literal["multiple_candidates", "low_confidence", "unparsed_words"]
Mode = Literal["accurate", "fast"]
MODES: tuple[Mode, ...] = get_args(Mode)


class RunLengths(TypedDict):
    """A mask in COCO's RLE format, which `pycocotools.mask.decode` reads."""

    size: list[int]  # height, width
    counts: str


class Drawable:
    """A result that a notebook renders as a PNG image."""

    __slots__ = ("_png",)  # not a dataclass field, so excluded from JSON and equality

    def set_renderer(self, render_png: Callable[[], bytes]) -> None:
        object.__setattr__(self, "_png", render_png)

    def _repr_png_(self) -> bytes | None:
        render_png = getattr(self, "_png", None)
        return render_png() if render_png else None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)  # excludes the renderer from pickles


@dataclass(frozen=True)
class Candidate:
    index: int
    box: list[float]
    probability: float


@dataclass(frozen=True)
class Match(Drawable):
    phrase: str
    status: Status
    box: list[float] | None  # the best candidate; None when absent
    index: int | None
    confidence: float  # probability that the whole answer is correct
    context: list[float] | None  # the supporting object; None when it is the whole image
    ranking: list[Candidate]  # the candidates considered, best first
    boxes: list[list[float]]  # every matched object, `box` first; empty when absent
    indexes: list[int]
    scores: list[float] = field(default_factory=list)  # the probability of each of `boxes`
    presence_score: float = 0.0  # probability that some object in the image matches the phrase
    ambiguity_reason: AmbiguityReason | None = None  # None unless the status is "ambiguous"
    unparsed_words: list[str] = field(default_factory=list)  # they did not affect the answer


@dataclass(frozen=True)
class Detection:
    index: int
    box: list[float]
    label: str
    score: float  # probability that the box is one whole object of that class


@dataclass(frozen=True)
class Description(Drawable):
    index: int
    box: list[float]
    text: str
    unambiguous: bool  # `text` is probably true of this box, and resolves to it alone
    confidence: float  # probability that a listener resolves `text` to this box


@dataclass(frozen=True)
class Question(Drawable):
    text: str  # "Do you mean the red mug or the mug next to the kettle?"
    options: list[Description]  # two to four, which distinguish the candidates
    # Every different object that the phrase may mean, those of `options` first.
    candidates: list[Candidate] = field(default_factory=list)


@dataclass(frozen=True)
class HeatMap:
    phrase: str
    box: list[float]  # the target, whose appearance and size were slid over the image
    context: list[float] | None  # None when it is the whole image
    values: list[list[float]]  # (rows, columns) per-word probability for a box centered there


def serialize_heat_map(model: str, size: tuple[int, int], heat_map: HeatMap) -> dict[str, Any]:
    return {**serialize_header(model, size), **vars(heat_map)}


def serialize_matches(
    model: str, size: tuple[int, int], matches: Sequence[Match]
) -> dict[str, Any]:
    rows = [{**vars(m), "ranking": [dict(vars(c)) for c in m.ranking]} for m in matches]
    return {**serialize_header(model, size), "matches": rows}


def serialize_descriptions(
    model: str, size: tuple[int, int], descriptions: Sequence[Description]
) -> dict[str, Any]:
    return {**serialize_header(model, size), "descriptions": [dict(vars(d)) for d in descriptions]}


def serialize_header(model: str, size: tuple[int, int]) -> dict[str, Any]:
    return {"model": model, "image": {"width": size[0], "height": size[1]}}
