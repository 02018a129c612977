"""The `proposals` stage: train the box head and the category probe, then store the candidates."""

from pathlib import Path

from safetensors.torch import save_file

from refexp.checkpoint.bundle import Bundle
from refexp.config.proposal_filter import ProposalFilterConfig
from refexp.config.training import ProposalsConfig
from refexp.data.dataset import open_dataset
from refexp.data.synthetic.phrases import add_generated_phrases, has_phrases
from refexp.devices import select_device
from refexp.errors import InputError
from refexp.fingerprint import compute_fingerprint, prepare_resume_directory
from refexp.modeling.backbones.vgg import FC8
from refexp.modeling.detectors.open_vocabulary import OpenDetector
from refexp.modeling.detectors.sources import ProposerContext
from refexp.modeling.extraction.extractor import Extractor, FeatureSpec
from refexp.modeling.extraction.store import FeatureStore, clear_chunks
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.stages.start import get_parent_directory
from refexp.training.candidates import initialize_region_model, store_candidates
from refexp.training.examples import get_boxed_records
from refexp.training.loop import report_untrained, train
from refexp.training.probe import fit_probes
from refexp.training.proposals import ProposalObjective


def train_proposals(
    config: ProposalsConfig,
    *,
    dataset: Path,
    features: Path,
    vocabulary: Path,
    classes: Path,
    start: Path,
    output_directory: Path,
    work_directory: Path,
) -> None:
    data = open_dataset(dataset)
    train_records, val_records = get_boxed_records(data)
    store, loaded_vocabulary = FeatureStore(features), Vocabulary.open(vocabulary)
    if parent := get_parent_directory(start):
        _check_same_backbone(Bundle.open(parent).manifest.features, store.spec)
    backbone = Extractor.from_spec(store.spec, select_device()).backbone
    model = initialize_region_model(
        config, backbone, store, train_records, loaded_vocabulary, parent
    )

    output_directory.mkdir(parents=True, exist_ok=True)
    if backbone.fc8:
        save_file(backbone.fc8, output_directory / FC8)
    # Without phrases the listener is not trained, so neither is its input.
    if parent and not has_phrases(data):
        clear_chunks(output_directory)
        model.save(output_directory)
        return report_untrained(output_directory)
    if model.box_head:
        checkpoints = prepare_resume_directory(
            work_directory, compute_fingerprint(config, dataset, features, start, module=__name__)
        )
        objective = ProposalObjective(model.box_head, store, train_records, val_records)
        train(objective, config, output_directory=output_directory, checkpoints=checkpoints)
    else:
        report_untrained(output_directory)
    # Round to float16 as `save` does, so that stored candidates equal those at inference.
    held_out = fit_probes(model.half().float(), backbone, store, train_records)
    model.save(output_directory)
    proposer_context = ProposerContext(
        model.half().float(),
        OpenDetector.open(classes, ProposalFilterConfig(), backbone.device),
        ProposalFilterConfig(),
    )
    phrase_records = [
        r for r in add_generated_phrases(data).records if r.phrases and r.split in ("train", "val")
    ]
    store_candidates(proposer_context, backbone, store, phrase_records, held_out, output_directory)


def _check_same_backbone(parent: FeatureSpec, spec: FeatureSpec) -> None:
    same_digest = parent.backbone.sha256 in (None, spec.backbone.sha256)
    if parent.fingerprint != spec.fingerprint or not same_digest:
        raise InputError(
            f"the starting model was trained on {parent.backbone.name}, not on these features "
            f"from {spec.backbone.name}; set start.model to scratch"
        )
