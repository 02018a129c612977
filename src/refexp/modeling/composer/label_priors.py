"""What class heads, the caller's labels and plain colors determine about the candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from refexp.language.en.inflection import singularize
from refexp.language.en.label_matching import LabelMatch, match_labels
from refexp.modeling.composer.candidate_features import CandidateFeatures
from refexp.modeling.composer.config import LabelConfig
from refexp.modeling.features.colors import BASIC_COLOR_BY_WORD, COLORS, CONFUSABLE_COLORS
from refexp.structures.box_ops import nms


class NounPriors(NamedTuple):
    """Tensors (U, N) for U nouns and N candidates. See `Graph.label_weights`."""

    logits: Tensor  # of a class head or a label; NaN if there is neither
    weights: Tensor
    probs: Tensor
    conflicts: Tensor


@dataclass(frozen=True)
class LabelPriors:
    class_names: Sequence[str] = ()  # of the columns of `class_logits`; "" hides one
    labels: Sequence[str] = ()  # of the pool's first candidates; "" for none
    scores: Sequence[float] = ()  # an external detector's confidence in each label; default 1
    _matches: dict[str, dict[str, LabelMatch]] = field(
        default_factory=dict, init=False, compare=False
    )

    def has_label(self, noun: str) -> bool:
        return LabelMatch.SAME in self._match_labels(noun).values()

    def get_labeled_mask(self, pool: CandidateFeatures) -> Tensor:
        padding = [False] * (len(pool.boxes) - len(self.labels))
        return pool.given.new_tensor([*map(bool, self.labels), *padding])

    def compute_priors(
        self, pool: CandidateFeatures, nouns: Sequence[str], config: LabelConfig
    ) -> NounPriors:
        zeros = pool.scores.new_zeros(len(nouns), len(pool.scores))
        priors = NounPriors(zeros + torch.nan, zeros.clone(), zeros.clone(), zeros.bool())
        columns = {singularize(name): i for i, name in enumerate(self.class_names) if name}
        is_labeled, scores = self.get_labeled_mask(pool), torch.ones_like(pool.scores)
        scores[: len(self.scores)] = scores.new_tensor(self.scores)
        for row, noun in enumerate(nouns):
            if singularize(noun) in columns and pool.patch_iou.any():
                priors.logits[row] = pool.class_logits[:, columns[singularize(noun)]]
            if not (match_by_label := self._match_labels(noun)):
                continue
            matches = torch.full_like(is_labeled, -1, dtype=torch.long)
            matches[: len(self.labels)] = matches.new_tensor(
                [match_by_label.get(label, -1) for label in self.labels]
            )
            is_same = matches == LabelMatch.SAME
            priors.weights[row] = is_same | (matches == LabelMatch.DIFFERENT)
            priors.conflicts[row] = matches == LabelMatch.UNRELATED
            if is_same.any():
                # The caller has boxed this noun, so the model's own proposals add no instance.
                priors.weights[row, ~pool.given] = 1
                priors.probs[row] = _suppress_duplicates(pool.boxes, scores * is_same, config)
            if noun and is_same.any():
                priors.logits[row, is_labeled] = config.logit * (2.0 * is_same[is_labeled] - 1)
        return priors

    def _match_labels(self, noun: str) -> dict[str, LabelMatch]:
        if noun not in self._matches:
            self._matches[noun] = match_labels(noun, set(self.labels) - {""})
        return self._matches[noun]


def compute_color_priors(
    pool: CandidateFeatures, texts: Sequence[str], config: LabelConfig
) -> tuple[Tensor, Tensor]:
    """Return masks (M, N): whether the pixels decide each of `texts`, and whether it is true.

    They decide only a basic color term, on a box of one plain color.
    """
    core, whole, surround = pool.color_fractions.unbind(1)  # (N, colors)
    is_distinct = (core - surround > config.color_contrast) | (whole > config.flat_color)
    has_color = (core > config.core_color) & (whole > config.box_color) & is_distinct
    is_pure = (has_color & (core > config.pure_color)).any(1)
    is_true = pool.given.new_zeros(len(texts), len(core))
    is_false = torch.zeros_like(is_true)
    for row, text in enumerate(texts):
        if text in COLORS or text == "gray":
            color = BASIC_COLOR_BY_WORD[text]
            column = COLORS.index(color)
            distant = [i for i, c in enumerate(COLORS) if {c, color} not in CONFUSABLE_COLORS]
            is_true[row] = has_color[:, column]
            has_other = has_color[:, distant].any(1) | is_pure
            is_false[row] = has_other & (whole[:, column] < config.absent_color)
    return is_true | is_false, is_true


def _suppress_duplicates(boxes: Tensor, scores: Tensor, config: LabelConfig) -> Tensor:
    """Zero the `scores` (N,) below 1 whose box duplicates a better one."""
    if not ((scores > 0) & (scores < 1)).any():
        return scores
    keep_mask = (scores == 1).index_fill(0, nms(boxes, scores, config.duplicate_iou), True)
    return scores * keep_mask
