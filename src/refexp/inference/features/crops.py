"""Columns from a second backbone pass over a crop of each shortlisted candidate."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.inference.features.base import Features, Query, QueryFeatureProvider, to_columns
from refexp.inference.features.phrase import embed_text
from refexp.language.en.contrasts import attach_modifier, find_contrasts
from refexp.modeling.composer.graph import Check
from refexp.modeling.features.crop_encoder import compute_crop_window, embed_crop
from refexp.modeling.text.embeddings import GENERIC_NOUN
from refexp.structures.box_ops import box_iou

# These bring each column to about zero mean and unit variance. The fitted weights absorb them.
_RAW_SCALE, _RAW_MEAN, _CENTERED_SCALE = 35.0, 0.08, 25.0
_NAME_RANKS = 20
_MAX_CAPTIONED_CONTRASTS = 2  # more alternatives are compared as stored word vectors


class CropFeatures(QueryFeatureProvider):
    """A candidate without a crop, of its own or of the same object, is zero in every column."""

    name: ClassVar[str] = "crop"
    verifies: ClassVar[bool] = True

    def compute_query_features(self, query: Query) -> Features:
        if not (query.targets and query.rows):
            return Features()
        entities, checks = query.rows.entities, query.rows.checks
        indexes = list(dict.fromkeys([*query.targets, *query.landmarks]))
        crops = F.normalize(torch.stack([self._embed_candidate(i) for i in indexes]), dim=-1)
        boxes = self.context.candidate_features.boxes.cpu()
        iou, nearest = box_iou(boxes, boxes[indexes]).nan_to_num().max(1)  # each (C,)
        has_crop = iou >= self.config.shortlist.same_object_iou

        embedder = self.context.networks.text_embedder
        nouns = [entity.noun or GENERIC_NOUN for entity in entities]
        has_noun = torch.tensor([bool(entity.noun) for entity in entities])[:, None]  # (E, 1)
        noun_scores = _CENTERED_SCALE * embedder.embed_nouns(nouns)[1].cpu() @ crops.T  # (E, K)
        name_scores = _CENTERED_SCALE * crops @ embedder.bank.vectors.cpu().T  # (K, names)
        top_names = name_scores.topk(min(_NAME_RANKS, name_scores.shape[1])).values
        instances = {
            "crop.has_crop": has_noun.expand_as(noun_scores),
            "crop.noun_score": has_noun * (noun_scores - 2),
            # A look-alike suits another name better: a fish is no "shark".
            "crop.noun_margin": has_noun * (noun_scores - top_names[:, 0] + 1),
            "crop.noun_lead": has_noun * (noun_scores - top_names[:, -1]),
        }
        check_scores = [self._score_check(c, nouns[c.entity_row], crops) for c in checks]
        check_columns = {
            name: torch.stack([scores[name] for scores in check_scores])
            for name in (check_scores[0] if checks else ())
        }  # each (M, K)

        vectors = embed_text(self.context, query.phrase)
        phrase_scores = _RAW_SCALE * (crops @ vectors.raw - _RAW_MEAN)
        centered_scores = _CENTERED_SCALE * crops @ vectors.centered
        best_phrase_score = phrase_scores[: len(set(query.targets))].max()
        by_crop = {name: values[0] for name, values in instances.items()} | {
            "crop.has_crop": torch.ones(len(indexes)),
            "crop.phrase_score": phrase_scores,
            "crop.phrase_deficit": (phrase_scores - best_phrase_score).clamp(max=0),
            "crop.phrase_margin": centered_scores - top_names[:, 0],
            "crop.phrase_gain": has_noun[0] * (centered_scores - noun_scores[0]),
        }
        if rows := [row for row, check in enumerate(checks) if _is_target_attribute(check)]:
            signs = torch.tensor([-1.0 if checks[row].negated else 1.0 for row in rows])[:, None]
            for name in ("gain", "contrast"):  # the least verified modifier decides
                by_crop[f"crop.min_{name}"] = (signs * check_columns[f"crop.{name}"][rows]).amin(0)

        def spread(columns: dict[str, Tensor]) -> dict[str, Tensor]:
            """(..., K) -> (..., C)"""
            return {name: v.float()[..., nearest] * has_crop for name, v in columns.items()}

        count = self.context.box_count
        values: dict[str, float | Tensor] = {n: v[:count] for n, v in spread(by_crop).items()}
        values["crop.max_phrase_score"] = best_phrase_score
        values["crop.is_unverified"] = ~has_crop[:count]
        if len(entities) > 1:
            values["crop.min_landmark_margin"] = instances["crop.noun_margin"][1:].amax(1).min()
        return Features(to_columns(values), spread(instances), spread(check_columns))

    def _embed_candidate(self, index: int) -> Tensor:
        context, image = self.context, self.context.image
        assert image is not None
        window = compute_crop_window(context.get_box(index), image.size, self.config.shortlist)
        return context.get_cached(
            f"crop {window}", lambda: embed_crop(context.networks.backbone, image, window)
        )

    def _score_check(self, check: Check, noun: str, crops: Tensor) -> dict[str, Tensor]:
        """Return (K,) how much a modifier adds to its noun, and its lead over its alternatives."""
        zeros = torch.zeros(len(crops))
        scores = dict.fromkeys(("has_crop", "gain", "has_contrast", "contrast"), zeros)
        if check.kind == "attribute":
            embedder = self.context.networks.text_embedder
            caption = self._score_caption(check.text, noun, crops)
            noun_scores = _CENTERED_SCALE * crops @ embedder.embed_nouns([noun])[1][0].cpu()
            scores |= {"has_crop": zeros + 1, "gain": caption - noun_scores}
            attribute, alternatives = find_contrasts(check.text) or ("", [])
            if len(alternatives) > _MAX_CAPTIONED_CONTRASTS:
                vectors = embedder.embed_vectors([attribute, *alternatives]).cpu()
                word_scores = _CENTERED_SCALE * vectors @ crops.T
                contrast = word_scores[0] - word_scores[1:].amax(0)
                scores |= {"has_contrast": zeros + 1, "contrast": contrast}
            elif alternatives:
                others = [self._score_caption(other, noun, crops) for other in alternatives]
                contrast = caption - torch.stack(others).amax(0)
                scores |= {"has_contrast": zeros + 1, "contrast": contrast}
        return {f"crop.{name}": values for name, values in scores.items()}

    def _score_caption(self, modifier: str, noun: str, crops: Tensor) -> Tensor:
        vector = embed_text(self.context, attach_modifier(modifier, noun)).centered
        return _CENTERED_SCALE * crops @ vector


def _is_target_attribute(check: Check) -> bool:
    return check.entity_row == 0 and check.kind == "attribute"
