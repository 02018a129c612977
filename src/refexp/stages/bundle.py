"""The `bundle` stage: collect the trained networks, calibrate them on val, and write a manifest."""

import csv
import shutil
from pathlib import Path

from refexp.checkpoint.bundle import Bundle
from refexp.checkpoint.manifest import HISTORY, MANIFEST, History, Manifest
from refexp.config.calibration import Calibration
from refexp.config.proposal_filter import ProposalFilterConfig
from refexp.config.training import BundleConfig
from refexp.data.dataset import open_dataset
from refexp.data.leakage import compute_perceptual_hashes
from refexp.data.synthetic.phrases import has_phrases
from refexp.devices import select_device
from refexp.files import hash_file, write_json
from refexp.inference.ensemble import EnsembleNetworks
from refexp.modeling.composer.network import Composer
from refexp.modeling.detectors import open_vocabulary as open_detector
from refexp.modeling.detectors.open_vocabulary import OPEN
from refexp.modeling.detectors.sources import SOURCES
from refexp.modeling.extraction.store import FeatureStore
from refexp.modeling.mil.network import ContextModel
from refexp.modeling.parser.network import Parser
from refexp.modeling.regions.network import RegionModel
from refexp.modeling.speaker_listener.network import SpeakerListener
from refexp.modeling.speaker_listener.reward import RewardModel
from refexp.modeling.text import vocabulary as vocabulary_module
from refexp.stages.open_vocabulary import find_open_vocabulary_parent
from refexp.stages.start import get_parent_directory
from refexp.structures.candidates import GIVEN
from refexp.training.calibration.ensemble import calibrate_sources
from refexp.training.calibration.first_pass import calibrate_first_pass
from refexp.training.examples import Examples


def make_bundle(
    config: BundleConfig,
    *,
    dataset: Path,
    start: Path,
    features: Path,
    vocabulary: Path,
    classes: Path,
    parser: Path,
    candidates: Path,
    composer: Path,
    reward: Path,
    joint: Path,
    mil: Path,
    output_directory: Path,
) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    # Written last: a partial bundle must not open.
    (output_directory / MANIFEST).unlink(missing_ok=True)
    files = [vocabulary / name for name in vocabulary_module.FILES]
    files += [candidates / RegionModel.file, *reward.glob(RewardModel.file)]  # optional
    files += [joint / SpeakerListener.file, mil / ContextModel.file]
    data, store = open_dataset(dataset), FeatureStore(features)
    is_open_vocabulary = (composer / Composer.file).exists()
    if is_open_vocabulary:
        files += [classes / name for name in open_detector.FILES]
        files += [parser / Parser.file, composer / Composer.file]
    for file in files:
        shutil.copyfile(file, output_directory / file.name)

    parent = (
        Bundle.open(parent_directory) if (parent_directory := get_parent_directory(start)) else None
    )
    images = {record.sha256 for record in data.split("train") if record.image}
    stage_outputs = {
        "classes": classes,
        "parser": parser,
        "proposals": candidates,
        "composer": composer,
    }
    stage_outputs |= {"reward": reward, "joint": joint, "mil": mil}
    parent_history = parent.read_history() if parent else None
    history = History(
        started_from=parent.id if parent else None,
        images=sorted(images.union(parent_history.images if parent_history else ())),
        perceptual_hashes=(parent_history.perceptual_hashes if parent_history else {})
        | compute_perceptual_hashes(data.split("train")),
        curves={stage: _read_curves(directory) for stage, directory in stage_outputs.items()},
    )
    write_json(output_directory / HISTORY, history.model_dump())

    # Without phrases no language model was retrained, so the parent's calibration stays valid.
    reused_parent = parent if not has_phrases(data) else None
    parent_calibration = parent.manifest.calibration if parent else {}
    if reused_parent:
        available_sources = (
            GIVEN,
            *(name for name in SOURCES if name != "detector" or store.spec.detector),
        )
        source_names = [
            name
            for name in available_sources
            if name in parent_calibration or (name == OPEN and is_open_vocabulary)
        ]
        calibration = {name: parent_calibration.get(name, Calibration()) for name in source_names}
        accuracy: dict[str, float] = {}
    else:
        examples = Examples(dataset, vocabulary, candidates)
        calibration, accuracy = calibrate_sources(
            EnsembleNetworks(output_directory, select_device()),
            examples,
            parent_calibration,
            config,
        )
    proposers = [name for name in calibration if name != GIVEN] or [GIVEN]
    manifest = Manifest(
        features=store.spec
        if is_open_vocabulary
        else store.spec.model_copy(update={"open_detector": None}),
        candidates=OPEN
        if OPEN in proposers
        else max(proposers, key=lambda name: accuracy.get(name, 0)),
        proposal_filter=ProposalFilterConfig(),
        calibration=calibration,
        decoding=config.decoding,
        parser_encoder=Parser.read_config(parser).encoder if is_open_vocabulary else None,
        in_domain_nouns=parent.manifest.in_domain_nouns if parent else (),
        checksums={
            name: hash_file(output_directory / name) for name in (*(f.name for f in files), HISTORY)
        },
    )
    if is_open_vocabulary:
        composer_parent = (
            None if history.curves["composer"] else find_open_vocabulary_parent(start, store.spec)
        )
        manifest = calibrate_first_pass(
            Bundle(output_directory, "", manifest),
            data,
            store,
            config,
            Bundle.open(composer_parent).manifest if composer_parent else None,
        )
    write_json(
        output_directory / "metrics.json",
        {"val_accuracy": accuracy, "candidates": manifest.candidates},
    )
    write_json(output_directory / MANIFEST, manifest.model_dump())


def _read_curves(directory: Path) -> list[dict[str, float]]:
    with (directory / "curves.csv").open(newline="", encoding="utf-8") as file:
        return [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]
