"""Preparing the region model, and storing the encoded candidates that later trainers read."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from refexp.config.training import ProposalsConfig
from refexp.errors import InputError
from refexp.modeling.architectures import ARCHITECTURES
from refexp.modeling.backbones.base import Backbone
from refexp.modeling.base import NetworkConfig
from refexp.modeling.detectors.sources import Proposer, ProposerContext
from refexp.modeling.extraction.extractor import to_box_tensor
from refexp.modeling.extraction.store import FeatureStore, clear_chunks, iter_chunks, write_chunk
from refexp.modeling.regions.network import RegionModel
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.progress import track
from refexp.records import Record
from refexp.structures.candidates import Candidates
from refexp.structures.image_features import ImageFeatures
from refexp.training.warm_start import initialize_network

_CENTER_IMAGE_COUNT = 300
_NAME_WEIGHT = 20.0  # a new category's probe weights start as its name's vector, times this


def load_features_and_boxes(
    record: Record, store: FeatureStore, device: torch.device
) -> tuple[ImageFeatures, Tensor]:
    boxes = to_box_tensor([region.box for region in record.regions])
    return store[record.id].to(device), boxes.to(device)


@torch.no_grad()
def initialize_region_model(
    config: ProposalsConfig,
    backbone: Backbone,
    store: FeatureStore,
    train_records: Sequence[Record],
    vocabulary: Vocabulary,
    parent: Path | None,
) -> RegionModel:
    name = store.spec.backbone.name
    architecture = config.architecture or ("paper" if backbone.fc8 else "default")
    if vocabulary.aligned and not backbone.aligned:
        raise InputError(f"{name} has no text tower; set vocabulary.text_tower to null")
    if ARCHITECTURES[architecture].reads_fc7 and not backbone.fc8:
        raise InputError(f"proposals.architecture {architecture} needs VGG-16, not {name}")
    sample = (
        train_records[:1]
        if parent
        else train_records[:: 1 + len(train_records) // _CENTER_IMAGE_COUNT]
    )
    pooled = torch.cat(
        [
            backbone.pool(*load_features_and_boxes(record, store, backbone.device))
            for record in sample
        ]
    )
    _, views, dimensions = pooled.shape
    network_config = NetworkConfig(
        architecture=architecture,
        width=config.width,
        views=views,
        dimensions=dimensions,
        grid=0 if backbone.needs_boxes else store[train_records[0].id].tokens.shape[1],
    )
    model = initialize_network(RegionModel, network_config, vocabulary, parent, config.seed)
    parent_category_count = len(Vocabulary.open(parent).categories) if parent else 0
    if vocabulary.aligned:
        names = vocabulary.lookup(vocabulary.categories[parent_category_count:])
        model.encoder.probe.weight[parent_category_count:, :dimensions] = _NAME_WEIGHT * names
    if not parent:
        model.encoder.center.copy_(pooled.mean(0))
    return model


@torch.no_grad()
def store_candidates(
    context: ProposerContext,
    backbone: Backbone,
    store: FeatureStore,
    records: Sequence[Record],
    held_out: Mapping[str, nn.Linear],
    output_directory: Path,
) -> None:
    """Encode and store the ground-truth boxes and each source's prominent candidates.

    `held_out` maps a record id to a probe that was not trained on that record.
    """
    clear_chunks(output_directory)
    proposer, all_chunks = Proposer(context), list(iter_chunks(records))
    for name, chunk in track(all_chunks, "candidates", len(all_chunks)):
        tensors: dict[str, dict[str, Tensor]] = {record.id: {} for record in chunk}
        for record in chunk:
            features, boxes = load_features_and_boxes(record, store, backbone.device)
            proposed = [proposer(features, source) for source in proposer.available(features)]
            for candidates in (Candidates.given(boxes), *proposed):
                prominent = candidates.select(candidates.prominent_indexes())
                regions = context.regions.encoder(
                    backbone, features, prominent, held_out.get(record.id)
                )
                stored = regions.tensors() | {"views": regions.views.half()}
                tensors[record.id] |= {f"{prominent.origin}.{k}": v for k, v in stored.items()}
        write_chunk(output_directory / name, tensors)
