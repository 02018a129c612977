"""Training images with their stored candidates, and the IoU of those with the ground truth."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from random import Random
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor
from torchvision.ops import box_iou

from refexp.data.dataset import Dataset, open_dataset
from refexp.data.synthetic.phrases import add_generated_phrases
from refexp.errors import InputError
from refexp.modeling.architectures import ARCHITECTURES
from refexp.modeling.backbones.vgg import FC8
from refexp.modeling.base import NetworkConfig
from refexp.modeling.detectors.sources import SOURCES
from refexp.modeling.extraction.extractor import to_box_tensor
from refexp.modeling.extraction.store import TensorStore
from refexp.modeling.regions.network import RegionModel
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.records import Phrase, Record, Region
from refexp.structures.candidates import GIVEN
from refexp.structures.image_features import normalize_boxes
from refexp.structures.regions import Regions
from refexp.text import tokenize
from refexp.training.styles import infer_styles

_MAX_PHRASES, _MAX_REGIONS = 40, 100  # of one image in one batch


@dataclass(frozen=True)
class Example:
    record: Record
    regions: Regions  # one image, N candidates
    overlap: Tensor  # (N, G) IoU with each of the record's objects; 0 or 1 for given boxes
    styles: Mapping[str, int] = field(default_factory=dict)  # of each dataset's phrases

    def select(self, indexes: Tensor) -> Self:
        return replace(self, regions=self.regions.select(indexes), overlap=self.overlap[indexes])

    def join(self, other: Self) -> Self:
        overlap = torch.cat([self.overlap, other.overlap])
        return replace(self, regions=self.regions.join(other.regions), overlap=overlap)

    def subsample(self, rng: Random) -> Self:
        """Limit the phrase and candidate counts, so that a crowded image cannot exhaust memory."""
        example = replace(self, record=subsample_phrases(self.record, rng))
        if self.regions.count <= _MAX_REGIONS:
            return example
        targets = [target for phrase in example.record.phrases for target in phrase.targets]
        target_ious = self.overlap[:, targets].sum(1).tolist()
        order = sorted(
            range(len(target_ious)), key=lambda index: (-target_ious[index], rng.random())
        )
        return example.select(torch.tensor(order[:_MAX_REGIONS]))


class Examples:
    """What every trainer reads: the dataset, its vocabulary and its candidates."""

    def __init__(self, dataset: Path, vocabulary: Path, candidates: Path) -> None:
        self.vocabulary = Vocabulary.open(vocabulary)
        self._store = TensorStore(candidates)
        usable = [
            r
            for r in add_generated_phrases(open_dataset(dataset)).records
            if r.regions and r.phrases
        ]
        self.styles = infer_styles(usable)
        self.train = [r for r in usable if r.split == "train" and r.image]
        self.annotations = [r for r in usable if r.split == "train" and not r.image]
        self.referred = [record for record in self.train if _has_target(record)]
        self.val = [r for r in usable if r.split == "val" and _has_target(r)]
        if not (self.val and self.referred):
            raise InputError(
                "train and val each need a photograph with a phrase for exactly one of its boxes"
            )
        self.proposed = self.proposers(self.train[0])
        self._region_config = RegionModel.read_config(candidates)
        self.architecture = ARCHITECTURES[self._region_config.architecture]
        self.fc8 = load_file(candidates / FC8) if self.architecture.reads_fc7 else None

    def proposers(self, record: Record) -> list[str]:
        """The sources whose candidates are stored for this image."""
        return [source for source in SOURCES if f"{source}.boxes" in self._store[record.id]]

    def network_config(self, width: int, **settings: bool | str) -> NetworkConfig:
        """Return the config of a network that reads these candidates."""
        return self._region_config.model_copy(update={"width": width, "grid": 0, **settings})

    def get(self, record: Record, source: str = GIVEN) -> Example:
        stored = self._store[record.id]
        regions = Regions(**{f.name: stored[f"{source}.{f.name}"] for f in fields(Regions)})
        regions = replace(regions, views=regions.views.float())
        is_given = source == GIVEN
        overlap = (
            torch.eye(regions.count)
            if is_given
            else box_iou(regions.boxes[0], get_gt_boxes(record))
        )
        return Example(record, regions, overlap, self.styles)


def get_boxed_records(data: Dataset) -> tuple[list[Record], list[Record]]:
    """Return the train and val records that have an image and at least one box."""
    train, val = ([r for r in data.split(s) if r.image and r.regions] for s in ("train", "val"))
    if not (train and val):
        raise InputError("train and val each need a photograph with a box")
    return train, val


def subsample_phrases(record: Record, rng: Random) -> Record:
    """Sample at most `_MAX_PHRASES` phrases, including one with a target if any has one."""
    if len(record.phrases) <= _MAX_PHRASES:
        return record
    shuffled = rng.sample(record.phrases, len(record.phrases))
    usable = list(filter(_is_usable, shuffled))[:1]
    return replace(record, phrases=(*usable, *shuffled[: _MAX_PHRASES - 1]))


def get_gt_boxes(record: Record, regions: Iterable[Region] | None = None) -> Tensor:
    """Return normalized boxes (G, 4) of `regions`, by default all of the record's."""
    boxes = to_box_tensor(
        [region.box for region in (record.regions if regions is None else regions)]
    )
    return normalize_boxes(boxes, torch.tensor([record.width, record.height]))


def _has_target(record: Record) -> bool:
    return any(map(_is_usable, record.phrases))


def _is_usable(phrase: Phrase) -> bool:
    return phrase.target is not None and bool(tokenize(phrase.text))
