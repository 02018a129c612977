"""Columns from printed text, computed only for phrases that may quote some."""

from collections.abc import Sequence
from typing import ClassVar

import regex
import torch
from anyascii import anyascii
from torch import Tensor

from refexp.inference.features.base import Features, Query, QueryFeatureProvider, to_columns
from refexp.modeling.features.crop_encoder import Window, compute_crop_window
from refexp.modeling.features.ocr_reader import TextLine, is_ocr_available, read_text_lines
from refexp.structures import geometry
from refexp.text import tokenize

_CHARACTERS_PER_ERROR = 5  # a word may differ from its reading in one of this many
_MAX_ERRORS = 2
_MIN_SUBSTRING_LENGTH = 4  # a shorter word must be read as a whole word
_QUOTED = regex.compile(r'["\u201c\u201e\u00ab\u300c]([^"\u201c\u201d\u00bb\u300d]+)')
_ACRONYM_OR_NUMBER = regex.compile(r"(?<![A-Za-z])[A-Z]{2,}(?![A-Za-z])|[0-9]+")
_CAPITALIZED = regex.compile(r"(?<=\s)\p{Lu}\w+")


def split_printed_words(text: str) -> list[str]:
    return regex.findall(r"[a-z]+|[0-9]+", anyascii(text).lower().replace("'", ""))


def match_word(word: str, line: str) -> float:
    """Return the fraction of `word`'s characters that `line` has. A number must match exactly."""
    words = split_printed_words(line)
    if word.isdigit() or len(word) < _MIN_SUBSTRING_LENGTH:
        return float(word in words)
    max_errors = min(len(word) // _CHARACTERS_PER_ERROR, _MAX_ERRORS)
    # OCR often drops or adds spaces, so they are ignored.
    match = regex.search(f"(?b)(?:{word}){{e<={max_errors}}}", "".join(words))
    return 1 - sum(match.fuzzy_counts) / len(word) if match else 0.0


class OcrFeatures(QueryFeatureProvider):
    name: ClassVar[str] = "ocr"
    verifies: ClassVar[bool] = True

    def compute_query_features(self, query: Query) -> Features:
        assert query.rows is not None and self.context.image is not None
        checks, count = query.rows.checks, self.context.box_count
        text_rows = [row for row, check in enumerate(checks) if check.kind == "text"]
        literals = [checks[row].text for row in text_rows if not checks[row].negated]
        text = " ".join(literals) or self._find_brand_words(query)
        if not (is_ocr_available() and (text_rows or split_printed_words(text))):
            return Features()

        size = self.context.image.size
        lines = self._read_lines((0, 0, *size), min(max(size), self.config.ocr.max_side))
        threshold = self.config.ocr.match_from
        if text_rows and self._match_text(text, lines).max() < threshold:  # perhaps small print
            for index in query.targets[: self.config.ocr.max_crops]:
                window = compute_crop_window(
                    self.context.get_box(index), size, self.config.shortlist
                )
                lines = lines + self._read_lines(window, self.config.ocr.crop_side)

        matches = self._match_text(text, lines)[:count]  # (N,)
        is_inside = self._locate_lines(lines)[:count]  # (N, lines)
        is_legible = torch.tensor([line.score >= self.config.ocr.legible_from for line in lines])
        has_text = (is_inside & is_legible.bool()).any(1)
        areas = geometry.box_sizes(self.context.candidate_features.boxes[:count].cpu()).prod(-1)
        is_best = (matches == matches.max()) & (matches > 0)
        min_area = areas.where(is_best, 1).min()
        kind = "ocr" if literals else "ocr.brand"
        values: dict[str, float | Tensor] = {
            f"{kind}.is_active": 1.0,
            f"{kind}.match": matches,
            f"{kind}.max_match": matches.max(),
            f"{kind}.has_other_text": has_text * (1 - matches),
            "ocr.is_best_match": is_best,
            "ocr.is_full_match": matches >= threshold,
            # The text is also inside every larger box around its object.
            "ocr.log_area_excess": is_best * (areas / min_area).clamp(min=1).log() / 2,
        }
        check_matches = torch.zeros(len(checks), len(self.context.candidate_features.boxes))
        is_text_check, is_confirmed = torch.zeros_like(check_matches), torch.ones(count).bool()
        for row in text_rows:
            check_matches[row], is_text_check[row] = self._match_text(checks[row].text, lines), 1
            is_read = check_matches[row] >= threshold
            if checks[row].entity_row:
                is_confirmed &= is_read.any()
            elif checks[row].negated:
                is_confirmed &= ~is_read[:count] & is_read.any()
            else:
                is_confirmed &= is_read[:count]
        if text_rows:
            values["ocr.is_unverified"] = ~is_confirmed
            values["ocr.is_inconclusive"] = is_confirmed | ~has_text
        check_columns = {"ocr.is_active": is_text_check, "ocr.match": check_matches}
        return Features(to_columns(values), checks=check_columns)

    def _find_brand_words(self, query: Query) -> str:
        """Return words that may be printed on the target: "Dell" in "the Dell monitor"."""
        phrase = query.phrase
        words = _QUOTED.findall(phrase)
        if not phrase.isupper():
            words += _ACRONYM_OR_NUMBER.findall(phrase)
        if not query.is_english:
            return " ".join(words)
        if not phrase.istitle():
            words += _CAPITALIZED.findall(phrase)
        vocabulary = self.context.ensemble.modules.vocabulary
        names = self.context.networks.text_embedder.rows
        # Only words that the tree uses as content: an ordinal's digits are printed nowhere.
        content = [
            word
            for entity in query.parse.target.walk()
            for text in (entity.noun, *(modifier.text for modifier in entity.modifiers))
            if text not in names and text not in self.context.known_names
            for word in tokenize(text)
        ]
        marked = set(tokenize(" ".join(words)))
        return " ".join(
            word
            for word in (*content, *query.parse.unparsed_words)
            if word in marked or not (word in vocabulary or word in names)
        )

    def _read_lines(self, window: Window, side: int) -> list[TextLine]:
        image = self.context.image
        assert image is not None
        return self.context.get_cached(
            f"ocr {window} {side}", lambda: read_text_lines(image, window, side)
        )

    def _locate_lines(self, lines: Sequence[TextLine]) -> Tensor:
        """Return (C, lines) whether each line lies inside each candidate."""
        boxes = self.context.candidate_features.boxes.cpu()
        line_boxes = torch.tensor([line.box for line in lines]).view(-1, 4)
        line_boxes = line_boxes / torch.tensor(self.context.size * 2)
        overlap = geometry.intersection_area(boxes[:, None], line_boxes)
        return overlap >= self.config.ocr.inside_from * geometry.box_sizes(line_boxes).prod(-1)

    def _match_text(self, text: str, lines: Sequence[TextLine]) -> Tensor:
        """Return (C,) the fraction of `text`'s characters that were read inside each candidate."""
        words, is_inside = split_printed_words(text), self._locate_lines(lines)
        if not (words and lines):
            return torch.zeros(len(is_inside))
        scores = torch.tensor([[match_word(word, line.text) for line in lines] for word in words])
        # A number identifies its object, so it weighs as much as a long word.
        weights = torch.tensor([max(len(word), 6.0 * word.isdigit()) for word in words]).float()
        return (is_inside[:, None] * scores).amax(-1) @ weights / weights.sum()
