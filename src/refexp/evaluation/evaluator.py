"""One pass over the images that collects the predictions for the scores and the report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random

from refexp.checkpoint.bundle import Bundle
from refexp.config.evaluation import EvaluateConfig
from refexp.data.dataset import Dataset
from refexp.evaluation.encoding import iter_scenes
from refexp.evaluation.generation import Generation, generate_phrases
from refexp.evaluation.predictions import Prediction, predict_queries
from refexp.evaluation.queries import ProbeGenerator, build_dataset_queries
from refexp.inference.model import Model
from refexp.modeling.extraction.store import FeatureStore
from refexp.records import Record
from refexp.training.styles import infer_styles


@dataclass
class EvaluationRun:
    bundle: Bundle
    mode: str
    dataset: Dataset
    records: Sequence[Record]
    sources: Sequence[str]
    main_sources: Sequence[str]  # "given" and the model's default source
    predictions: list[Prediction] = field(default_factory=list)
    generations: list[Generation] = field(default_factory=list)
    at_start: list[Prediction] = field(default_factory=list)  # the starting model's predictions


def select_scorable_records(
    records: Sequence[Record], max_count: int | None = None, seed: int = 0
) -> list[Record]:
    """Return the records with an image and a phrase, randomly sampled down to `max_count`."""
    usable = [record for record in records if record.image and record.phrases]
    if max_count is None or len(usable) <= max_count:
        return usable
    return [usable[index] for index in sorted(Random(seed).sample(range(len(usable)), max_count))]


def evaluate_model(
    model: Model,
    dataset: Dataset,
    splits: Sequence[str],
    config: EvaluateConfig,
    *,
    sources: Sequence[str] | None = None,
    store: FeatureStore | None = None,
) -> EvaluationRun:
    """Evaluate `sources` (default: all). Without `store`, features are extracted from pixels."""
    records = [
        record
        for split in splits
        for record in select_scorable_records(dataset.split(split), config.max_images, config.seed)
    ]
    sources = sources or model.sources
    main_sources = [source for source in sources if source in ("given", model.candidates)]
    run, probe_generator = (
        EvaluationRun(model.bundle, model.mode, dataset, records, sources, main_sources),
        ProbeGenerator(dataset, config.seed),
    )
    styles = infer_styles(dataset.records)
    for record, source, scene in iter_scenes(model, records, sources, store):
        probes = [
            *probe_generator.generate_present(record),
            *probe_generator.generate_absent(record, config.lent_phrases),
        ]
        if source not in main_sources:  # per-class probes would double the cost of other sources
            probes = [query for query in probes if query.probe not in ("all", "missing")]
        score_modules = (
            source in config.modules_with and len(scene.boxes) <= config.modules_max_boxes
        )
        predictions = predict_queries(
            scene, record, source, build_dataset_queries(record) + probes, modules=score_modules
        )
        if (
            config.masks
            and source in main_sources
            and any(region.mask for region in record.regions)
        ):
            from refexp.evaluation.masks import set_mask_ious  # needs the `train` extra

            set_mask_ious(scene, record, predictions)
        run.predictions += predictions
        if source == "given" and config.generation:
            run.generations += generate_phrases(scene, record, styles)
    return run
