"""Converts format 2's positional calibration weights to format 3's named terms."""

from itertools import product

import numpy as np

from refexp.checkpoint.contents import JsonObject, rename_keys

_IN_DOMAIN = "ensemble.in_domain_prob"
# The term at each position. The ensemble's columns are zero where it is inactive.
_PRESENCE_TERMS = (
    "composer.presence_logit",
    "ensemble.presence_logit",
    f"composer.presence_logit*{_IN_DOMAIN}",
    f"ensemble.presence_logit*{_IN_DOMAIN}",
    _IN_DOMAIN,
    "parser.english_log_prob",
    "tree.extra_steps",
    "bias",
)
_CORRECTNESS_TERMS = (
    "composer.correctness_logit",
    "ensemble.correctness_logit",
    "ranking.top_logit*ensemble.is_active",
    "composer.clipped_log_prob*ensemble.is_active",
    "ensemble.clipped_log_prob",
    "presence.log_prob",
    "parser.english_log_prob",
    "parser.log_prob",
    _IN_DOMAIN,
    "bias",
)
_RANKING_GATES = ("", f"*{_IN_DOMAIN}", "*composer.confidence", "*ensemble.confidence")


def migrate_calibration(fields: JsonObject) -> JsonObject:
    """Convert one candidate source's calibration. Format 1 has only the ensemble's fields."""
    fusions = {name: fields.pop(name, None) for name in ("composed", "blended", "taught")}
    renames = {"ensemble": "ranking", "present": "presence", "right": "correctness"}
    migrated: JsonObject = {"ensemble": rename_keys(fields, renames)}
    if fusion := fusions["composed"]:
        migrated["default"] = _migrate_fusion(fusion)
    if fusion := fusions["blended"]:
        migrated["in_domain"] = _migrate_fusion(fusion) | {"ranking": _linearize_ranking(fusion)}
    if fusion := fusions["taught"]:
        custom_class = migrated["custom_class"] = _migrate_fusion(fusion)
        presence = custom_class["presence"]  # the class head's logit took the ensemble's position
        presence["class_head.presence_logit"] = presence.pop("ensemble.presence_logit", 0.0)
        custom_class["allows_verification"] = False
    return migrated


def _migrate_fusion(fusion: JsonObject) -> JsonObject:
    presence = dict(zip(_PRESENCE_TERMS, fusion["present"], strict=True))
    correctness = dict(zip(_CORRECTNESS_TERMS, fusion["right"], strict=True))
    # These two were multiplied by 1 - in_domain_prob.
    for term in ("composer.clipped_log_prob*ensemble.is_active", "parser.log_prob"):
        correctness[f"{term}*{_IN_DOMAIN}"] = -correctness[term]
    return {
        "presence": {term: weight for term, weight in presence.items() if weight},
        "correctness": {term: weight for term, weight in correctness.items() if weight},
        "absent_below": fusion["absent_below"],
        "found_from": fusion["found_from"],
    }


def _linearize_ranking(fusion: JsonObject) -> dict[str, float]:
    """Each module's weight was the softplus of a linear gate. Fit a linear gate in its place."""
    gates = np.array([(1, *row) for row in product((0, 0.5, 1), (0.3, 0.6, 0.9), (0.3, 0.6, 0.9))])
    targets = np.logaddexp(0, gates @ np.reshape(fusion["ranking"], (2, -1)).T)  # (27, 2)
    weights = np.linalg.lstsq(gates, targets)[0].T.round(4)
    return {
        f"{module}.smoothed_log_prob{gate}": weight
        for module, row in zip(("composer", "ensemble"), weights.tolist(), strict=True)
        for gate, weight in zip(_RANKING_GATES, row, strict=True)
    }
