"""The `classes`, `parser` and `composer` stages. Without an open detector they write no network."""

import shutil
from pathlib import Path

import torch

from refexp.checkpoint.bundle import STARTER, Bundle
from refexp.config.open_vocabulary import ClassesConfig, ComposerConfig, ParserConfig
from refexp.config.proposal_filter import ProposalFilterConfig
from refexp.data.dataset import open_dataset
from refexp.devices import select_device
from refexp.fingerprint import compute_fingerprint, prepare_resume_directory
from refexp.modeling.composer.candidate_encoder import CandidateEncoder
from refexp.modeling.composer.config import ComposerNetworkConfig
from refexp.modeling.composer.network import Composer
from refexp.modeling.detectors.class_head import open_heads, save_heads
from refexp.modeling.detectors.open_vocabulary import OpenDetector
from refexp.modeling.detectors.sources import Proposer, ProposerContext
from refexp.modeling.extraction.extractor import Extractor, FeatureSpec
from refexp.modeling.extraction.store import FeatureStore
from refexp.modeling.parser.network import Parser, ParserNetworkConfig
from refexp.modeling.pretrained import pin_checksum
from refexp.modeling.regions.network import RegionModel
from refexp.modeling.text import embeddings
from refexp.modeling.text.embeddings import NameEmbeddings, TextEmbedder
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.modeling.text.word_vectors import WordVectors
from refexp.stages.start import get_parent_directory
from refexp.training.class_head import ClassObjective, initialize_class_head, list_class_names
from refexp.training.composer.batches import BatchBuilder, StoredCandidateLoader
from refexp.training.composer.objective import ComposerObjective
from refexp.training.composer.samples import parse_records
from refexp.training.examples import get_boxed_records
from refexp.training.loop import report_untrained, train
from refexp.training.names import extend_name_bank, read_names
from refexp.training.parser import ParserObjective


def train_classes(
    config: ClassesConfig,
    *,
    dataset: Path,
    features: Path,
    vocabulary: Path,
    start: Path,
    output_directory: Path,
    work_directory: Path,
) -> None:
    _delete_weights(output_directory)
    store, data, device = FeatureStore(features), open_dataset(dataset), select_device()
    if not (store.spec.open_detector and Vocabulary.open(vocabulary).aligned):
        return report_untrained(output_directory)
    train_records, val_records = get_boxed_records(data)
    parent, names = find_open_vocabulary_parent(start, store.spec), list_class_names(train_records)
    bank = extend_name_bank(
        NameEmbeddings.open(parent, torch.device("cpu")) if parent else None,
        names,
        config.names,
        Extractor.from_spec(store.spec, device).open_detector.embed_queries,
        WordVectors(Vocabulary.open(vocabulary), device).embed,
    )
    bank.save(output_directory)
    heads = open_heads(parent, device) if parent else []
    head = initialize_class_head(names, heads, bank, store[train_records[0].id].patches, config).to(
        device
    )
    checkpoints = prepare_resume_directory(
        work_directory, compute_fingerprint(config, dataset, features, start, module=__name__)
    )
    objective = ClassObjective(head, store, train_records, val_records)
    train(objective, config, output_directory=output_directory, checkpoints=checkpoints)
    save_heads([*(other for other in heads if other.names != head.names), head], output_directory)


def _find_parser(start: Path) -> Path:
    """Return the starting model's directory if it has a parser, and otherwise the starter's."""
    parent = get_parent_directory(start)
    return parent if parent and (parent / Parser.file).exists() else Bundle.open(STARTER).directory


def train_parser(
    config: ParserConfig,
    *,
    dataset: Path,
    classes: Path,
    start: Path,
    output_directory: Path,
    work_directory: Path,
) -> None:
    _delete_weights(output_directory)
    if not (classes / embeddings.FILE).exists():
        return report_untrained(output_directory)
    if not config.retrain:
        shutil.copyfile(_find_parser(start) / Parser.file, output_directory / Parser.file)
        return report_untrained(output_directory)
    torch.manual_seed(config.seed)
    if config.warm_start:
        parser = Parser.open(_find_parser(start))
        parser.enable_all_labels()
    else:
        encoder = pin_checksum(config.encoder)
        parser = Parser(ParserNetworkConfig(encoder=encoder, layers=config.layers))
    parser.to(select_device())
    records = open_dataset(dataset).split("train")
    human_phrases = sorted(
        {p.text for record in records for p in record.phrases if not p.model_labelled}
    )
    nouns = NameEmbeddings.open(classes, torch.device("cpu")).names
    nouns += [name for line in read_names(config.nouns) for name in line]
    checkpoints = prepare_resume_directory(
        work_directory, compute_fingerprint(config, dataset, classes, start, module=__name__)
    )
    train(
        ParserObjective(parser, nouns, human_phrases, max_words=config.max_words),
        config,
        output_directory=output_directory,
        checkpoints=checkpoints,
    )
    parser.save(output_directory)


def train_composer(
    config: ComposerConfig,
    *,
    dataset: Path,
    features: Path,
    vocabulary: Path,
    classes: Path,
    candidates: Path,
    parser: Path,
    start: Path,
    output_directory: Path,
    work_directory: Path,
) -> None:
    _delete_weights(output_directory)
    store, device = FeatureStore(features), select_device()
    if not (detector := OpenDetector.open(classes, ProposalFilterConfig(), device)):
        return report_untrained(output_directory)
    parent = find_open_vocabulary_parent(start, store.spec)
    if parent and not config.retrain:  # the composer does not depend on the nouns
        shutil.copyfile(parent / Composer.file, output_directory / Composer.file)
        return report_untrained(output_directory)

    data, loaded_vocabulary = open_dataset(dataset), Vocabulary.open(vocabulary)
    train_records, val_records = get_boxed_records(data)
    extractor, regions = (
        Extractor.from_spec(store.spec, device),
        RegionModel.open(candidates, loaded_vocabulary),
    )
    regions.to(device).requires_grad_(False)
    network_config = (
        Composer.read_config(parent) if parent else ComposerNetworkConfig(width=config.width)
    )
    pools = StoredCandidateLoader(
        store,
        Proposer(ProposerContext(regions, detector, ProposalFilterConfig())),
        CandidateEncoder(extractor.backbone, regions.encoder, detector, network_config.features),
    )
    batches = BatchBuilder(
        pools,
        TextEmbedder(
            NameEmbeddings.open(classes, torch.device("cpu")),
            extractor.open_detector.embed_queries,
            WordVectors(loaded_vocabulary, device),
        ),
        detector.class_names,
        list_class_names(train_records),
        parse_records([*train_records, *val_records], Parser.open(parser).to(device)),
        network_config,
    )
    torch.manual_seed(config.seed)
    composer = (Composer.open(parent) if parent else Composer(network_config)).to(device)
    inputs = (dataset, features, classes, candidates, parser, start)
    checkpoints = prepare_resume_directory(
        work_directory, compute_fingerprint(config, *inputs, module=__name__)
    )
    objective = ComposerObjective(composer, batches, train_records, val_records)
    train(objective, config, output_directory=output_directory, checkpoints=checkpoints)
    composer.save(output_directory)


def _delete_weights(output_directory: Path) -> None:
    """Delete a previous run's weights, since this run may write none."""
    for path in output_directory.glob("*.safetensors"):
        path.unlink()


def find_open_vocabulary_parent(start: Path, spec: FeatureSpec) -> Path | None:
    """Return the first of the parent and the starter whose features match `spec`, or None."""
    if parent := get_parent_directory(start):
        for bundle in map(Bundle.open, (parent, STARTER)):
            other_spec = bundle.manifest.features
            if (other_spec.fingerprint, other_spec.open_detector) == (
                spec.fingerprint,
                spec.open_detector,
            ):
                return bundle.directory
    return None
