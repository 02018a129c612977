"""The migration from bundle format 2 to format 3."""

import torch

from refexp.checkpoint.contents import BundleContents, JsonObject, WeightsFile, rename_keys
from refexp.checkpoint.format2_calibration import migrate_calibration

_REGION_NETWORK_RENAMES = (
    (r"^visual\.place\.", "visual.location."),
    (r"^visual\.whole\.", "visual.global_context."),
    (r"decoder\.trust\.", "decoder.lexical_gate."),
    (r"\.forwards\.", ".forward_lstm."),
    (r"\.backwards\.", ".backward_lstm."),
    (r"\.grounding\.category_trust\.", ".grounding.category_gate."),
    (r"\.grounding\.named_category\.", ".grounding.category_head."),
    (r"\.grounding\.", ".word_alignment."),
    (r"^judge\.", "classifier."),
)
_COMPOSER_RENAMES = (
    (r"^instances\.read\b", "instances.stem"),
    (r"^instances\.alone\b", "instances.initial_head"),
    (r"^instances\.pair\b", "instances.pair_projection"),
    (r"^instances\.together\b", "instances.update"),
    (r"^instances\.member\b", "instances.instance_head"),
    (r"^instances\.present\b", "instances.presence_head"),
    (r"^relations\.pair\b", "relations.pair_encoder"),
    (r"^relations\.holds\b", "relations.preposition_weights"),
    (r"^relations\.distance\b", "relations.distance_weights"),
    (r"^relations\.wording\b", "relations.preposition_embedding"),
    (r"^relations\.truth\b", "relations.correction_head"),
    (r"^selection\.word\b", "selection.selector_embedding"),
    (r"^selection\.noticed\b", "selection.prior_head"),
    (r"^selection\.trust\b", "selection.temperatures"),
    (r"^check\b", "modifiers.check_head"),
    (r"^contrast\b", "modifiers.contrast_head"),
    (r"^member\b", "answers.member_head"),
    (r"^summary\b", "answers.summary_projection"),
    (r"^present\b", "answers.presence_head"),
    (r"^right\b", "answers.correctness_head"),
    (r"^sharpness", "answers.sharpness"),
)
# For each file, (regular expression, replacement) pairs that are applied to its tensor names.
_KEY_RENAMES: dict[str, tuple[tuple[str, str], ...]] = {
    "regions.safetensors": ((r"^box_head\.read\.", "box_head.stem."), ("centre$", "center")),
    "joint.safetensors": _REGION_NETWORK_RENAMES,
    "mil.safetensors": _REGION_NETWORK_RENAMES,
    "reward.safetensors": _REGION_NETWORK_RENAMES,
    "vocabulary.safetensors": (("centre", "center"),),
    "names.safetensors": (("colour", "color"),),
    "classes.safetensors": (("^", "heads."), ("trust$", "frozen_scale")),
    # The parser
    "parser.safetensors": (
        (r"^labels\.", "label_head."),
        (r"^votes\.", "vote_head."),
        (r"^pointer\.", "pointer_head."),
        (r"^readable\.", "english_head."),
        (r"^idiomatic\.", "domain_head."),
    ),
    # The composer
    "composer.safetensors": _COMPOSER_RENAMES,
}
_PROPOSAL_FILTER_RENAMES = {
    "refined": "refined_boxes",
    "corrected_from": "box_correction_threshold",
    "open_boxes": "open_max_boxes",
    "open_prominent_from": "open_prominent_threshold",
    "object_merit_from": "object_score_threshold",
}
# The number of values of each of the parser's labels: (in format 2, in format 3).
_PARSER_WORD_LABEL_SIZES = [(8, 21), (2, 2), (0, 2)]
_PARSER_TRAIT_SIZES = [
    (18, 24), (10, 10), (11, 11), (7, 7), (2, 2), (16, 31), (2, 2),
    (0, 6), (0, 2), (0, 4), (0, 2), (0, 2),
]  # fmt: skip
_PARSER_SHAPE_COUNT = 5
_NEVER_PREDICTED_BIAS = -1000.0
# The values that were constants of the code that wrote format 2.
_OBJECT_FILTER = {
    "object_max_log_area": -2.0,
    "object_score_margin": 1.0,
    "object_containment": 0.8,
    "part_score_margin": 1.5,
    "group_min_members": 3,
}
_DETR = {
    "pixel_count": 384 * 512,
    "max_aspect_ratio": 3.0,
    "min_score": 0.5,
    "nms_iou": 0.7,
    "max_boxes": 40,
}
_SEGMENTER = {
    "model": {
        "name": "facebook/sam2.1-hiera-tiny",
        "revision": "de431c4043854a71d8101e17995dfe596bf101a5",
        "sha256": "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
    },
    "input_size": 672,
    "mask_threshold": -1.25,
}


def migrate_contents(contents: BundleContents) -> None:
    weights = contents.weights = rename_keys(
        contents.weights, {"finder.safetensors": "regions.safetensors"}
    )
    for filename, file in weights.items():
        file.rename_tensors(_KEY_RENAMES.get(filename, ()))
        if config := file.metadata.get("config"):
            file.metadata["config"] = rename_keys(config, {"listens": "uses_listener_embedding"})
    contents.documents["vocabulary.json"] = rename_keys(
        contents.documents["vocabulary.json"],
        {"spoken": "output_words", "silenced": "banned_words"},
    )
    if "composer.safetensors" in weights:
        _migrate_open_detector(weights["names.safetensors"], weights["classes.safetensors"])
        _migrate_parser(weights["parser.safetensors"], contents.manifest)
        _migrate_composer(weights["composer.safetensors"])
    _migrate_proposal_settings(contents.manifest)
    _migrate_inference_settings(contents)


def _migrate_open_detector(names: WeightsFile, classes: WeightsFile) -> None:
    name_fields = ("names", "canonical_names")
    names.metadata = {"config": dict(zip(name_fields, names.metadata["names"], strict=True))}
    head_fields = ("names", "token_channels", "query_dimensions", "width")
    heads = [dict(zip(head_fields, head, strict=True)) for head in classes.metadata["heads"]]
    classes.metadata = {"config": {"heads": heads}}


def _migrate_parser(parser: WeightsFile, manifest: JsonObject) -> None:
    # Only the manifest has the encoder's checksum.
    layer_count = parser.metadata["config"]["layers"]
    parser.metadata["config"] = {"encoder": manifest["parser_encoder"], "layers": layer_count}
    tensors = parser.tensors
    width = tensors["label_head.weight"].shape[1]
    tensors["shape_embeddings"] = tensors["label_head.weight"].new_zeros(_PARSER_SHAPE_COUNT, width)
    for name in ("label_head.weight", "label_head.bias", "vote_head.weight", "vote_head.bias"):
        sizes = _PARSER_TRAIT_SIZES
        if name.startswith("label_head"):
            sizes = _PARSER_WORD_LABEL_SIZES + sizes
        blocks = []
        old_blocks = tensors[name].split([old_size for old_size, _ in sizes])
        for old_block, (old_size, new_size) in zip(old_blocks, sizes, strict=True):
            block = old_block.new_zeros(new_size, *old_block.shape[1:])
            block[:old_size] = old_block
            if name == "label_head.bias":  # A new label always takes its first value.
                block[max(old_size, 1) :] = _NEVER_PREDICTED_BIAS
            blocks.append(block)
        tensors[name] = torch.cat(blocks)


def _migrate_composer(composer: WeightsFile) -> None:
    # The other settings take their defaults, which were constants of the code that wrote format 2.
    width = composer.tensors["answers.summary_projection.weight"].shape[1]
    composer.metadata["config"] = {"width": width}


def _migrate_proposal_settings(manifest: JsonObject) -> None:
    proposal_filter = rename_keys(manifest.pop("selection"), _PROPOSAL_FILTER_RENAMES)
    manifest |= {"proposal_filter": proposal_filter | _OBJECT_FILTER, "segmenter": _SEGMENTER}
    manifest["features"]["detr"] = _DETR  # `tiling` takes its default: format 2 had none


def _migrate_inference_settings(contents: BundleContents) -> None:
    """Migrate the manifest's calibration and decoding sections."""
    contents.manifest = rename_keys(contents.manifest, {"idiom_nouns": "in_domain_nouns"})
    manifest = contents.manifest
    manifest["calibration"] = {
        source: migrate_calibration(fields) for source, fields in manifest["calibration"].items()
    }
    # Format 2 capped the setting at this value when a composer chose the descriptions.
    decoding = manifest["decoding"]
    decoding["shared_phrase_cost"] = min(decoding.get("rerank_duplicate", 0.4), 0.4)
