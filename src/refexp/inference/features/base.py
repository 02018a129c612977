"""The interface of a feature provider."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from refexp.config.calibration import VerifierConfig
from refexp.inference.calibrator import Columns
from refexp.inference.context import Composition, SceneContext
from refexp.modeling.composer.graph import GraphRows
from refexp.structures.parse_tree import Parse

# Columns with these suffixes are rules, not only inputs. Where one is 1 at the best candidate,
# the phrase cannot be found, or cannot be absent, respectively.
UNVERIFIED, INCONCLUSIVE = ".is_unverified", ".is_inconclusive"


@dataclass(frozen=True)
class Query:
    """One phrase on one scene."""

    phrase: str
    parse: Parse
    among: Sequence[int] | None
    composition: Composition
    # The rest is set in the verification pass, the shortlists only in its second step.
    rows: GraphRows | None = None  # the tree's entities, with the target first, and its checks
    targets: Sequence[int] = ()  # shortlisted candidates, best first
    landmarks: Sequence[int] = ()

    @property
    def is_english(self) -> bool:
        """False if the phrase is matched whole, in place of its tree."""
        return self.parse.english_prob > 0


@dataclass(frozen=True)
class Features:
    """CPU tensors for N boxes, or for the C rows of `SceneContext.candidate_features`."""

    columns: Columns = field(default_factory=dict)  # (N,) or (1,), for the calibrator
    instances: Columns = field(default_factory=dict)  # (entities, C), for the composer's nouns
    checks: Columns = field(default_factory=dict)  # (checks, C), for its modifiers

    @classmethod
    def merge(cls, parts: Iterable[Features]) -> Features:
        merged = cls()
        for part in parts:
            for name, columns in vars(part).items():
                getattr(merged, name).update(columns)
        return merged


class FeatureProvider(Protocol):
    name: ClassVar[str]  # the prefix of its columns
    # False: it runs on every phrase. True: it runs in the verification pass, first without the
    # shortlists, which its columns help to select, and then with them.
    verifies: ClassVar[bool]

    def __init__(self, context: SceneContext, config: VerifierConfig) -> None: ...

    def compute_features(self, queries: Sequence[Query]) -> list[Features]:
        """Return features for each query, which must not depend on any other query."""


def to_columns(values: dict[str, float | Tensor]) -> Columns:
    return {
        name: torch.atleast_1d(torch.as_tensor(value)).float().cpu()
        for name, value in values.items()
    }


def compute_log_prob(probs: Tensor | float, floor: float = 1e-3) -> Tensor:
    return (torch.as_tensor(probs) + floor).log()


@dataclass(frozen=True)
class QueryFeatureProvider:
    """A base for providers that have nothing to gain from a batch of queries."""

    context: SceneContext
    config: VerifierConfig

    def compute_features(self, queries: Sequence[Query]) -> list[Features]:
        return [self.compute_query_features(query) for query in queries]

    def compute_query_features(self, query: Query) -> Features:
        raise NotImplementedError
