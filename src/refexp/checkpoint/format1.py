"""The migration from bundle format 1 to format 2."""

import torch

from refexp.checkpoint.contents import BundleContents, JsonObject, rename_keys

# The values that were constants of the code that wrote format 1.
_SELECTION = {
    "detector_score_power": 4,
    "detector_label_weight": 0.8,
    "refined": 128,
    "suppression_iou": 0.5,
    "voting_iou": 0.6,
    "min_side": 0.005,
    "max_boxes": 30,
    "min_quality": 0.2,
}
_DECODING = {
    "rescorers": ["speaker", "mil"],
    "rerank_lead": "probability",
    "contexts": 9,
    "context_margin": 0.5,
    "object_from": 0.5,
    "same_object_iou": 0.7,
    "repeatable": ["a", "the", "of", "in", "on", "to", "with"],
}
# Format 1 has no whole-file digests. These are of the weights that its revisions name.
_SHA256 = {
    "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2": (  # SigLIP 2
        "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b"
    ),
    "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b": (  # DETR
        "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81"
    ),
    "ed25f3a31f01632728cabb09d1542f84ab7b0056": (  # DINOv2
        "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
    ),
}
_KEY_RENAMES = (
    (r"^proposer\.", "box_head."),
    (r"\.second_look\.", ".refiner."),
    (r"^(probe\.|centre$)", r"encoder.\1"),
    ("kinds", "categories"),
    ("kind", "category"),
)
_NETWORKS = ("finder", "reward", "joint", "mil")
_STYLE_COUNT = 3


def migrate_contents(contents: BundleContents) -> None:
    manifest, features = contents.manifest, contents.manifest["features"]
    features |= {name: _add_checksum(features[name]) for name in ("backbone", "detector")}
    manifest |= {"selection": _SELECTION, "decoding": _DECODING | manifest["decoding"]}

    vocabulary = rename_keys(contents.documents["vocabulary.json"], {"kinds": "categories"})
    vocabulary["text_tower"] = _add_checksum(vocabulary["text_tower"])
    contents.documents["vocabulary.json"] = vocabulary

    for name in _NETWORKS:
        weights = contents.weights[f"{name}.safetensors"]
        weights.rename_tensors(_KEY_RENAMES)
        config = weights.metadata.pop("shape")
        config["architecture"] = "paper" if config.pop("paper", False) else "default"
        weights.metadata["config"] = config
    # Format 1 has no styles. With zero gates, the speaker gives the same phrase in each.
    joint = contents.weights["joint.safetensors"]
    gate_count = 4 * joint.metadata["config"]["width"]
    joint.tensors["speaker.style_gates"] = torch.zeros(_STYLE_COUNT, gate_count).half()


def _add_checksum(model: JsonObject | None) -> JsonObject | None:
    return model and model | {"sha256": _SHA256.get(model["revision"])}
