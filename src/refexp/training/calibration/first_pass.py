"""Fits the first pass's calibrators on val, for each source of candidates."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from refexp.checkpoint.bundle import Bundle, Manifest
from refexp.config.calibration import Calibration, CalibratorConfig
from refexp.config.training import BundleConfig
from refexp.data.dataset import Dataset
from refexp.data.synthetic.category_phrases import NegativeSampler
from refexp.data.synthetic.phrases import has_phrases
from refexp.data.synthetic.query_sampler import sample_queries
from refexp.devices import select_device
from refexp.inference.composer_grounder import ComposerGrounder
from refexp.inference.context import SceneContext
from refexp.inference.model import Model
from refexp.language.en import ood_examples
from refexp.language.en.inflection import singularize
from refexp.language.en.realization import sample_phrase
from refexp.modeling.extraction.store import FeatureStore
from refexp.modeling.features.colors import BASIC_COLOR_BY_WORD
from refexp.modeling.parser.network import Parser
from refexp.progress import track
from refexp.records import Box, Record
from refexp.structures.candidates import GIVEN
from refexp.text import tokenize
from refexp.training.calibration.calibrator import Example, build_example, fit_calibrator
from refexp.training.class_head import list_class_names
from refexp.training.composer.scene_graphs import build_scene_graph
from refexp.training.examples import get_boxed_records

_GENERATED_PER_IMAGE, _ANNOTATED_PER_IMAGE = 10, 16
_RECOLORED_PER_IMAGE, _BORROWED_PER_IMAGE = 1, 2
_NONSENSE_PROBABILITY = 0.3  # for each image
_BRIGHT_COLORS = ("red", "orange", "yellow", "green", "blue", "purple", "pink")
_MAX_IMAGES = 300
_MAX_PARSED_PHRASES = 4_000
_MIN_NOUN_COUNT = 3  # uses of a noun that make it in-domain

CalibrationQuery = tuple[str, Sequence[Box]]  # a phrase and its targets


def calibrate_first_pass(
    bundle: Bundle,
    data: Dataset,
    store: FeatureStore,
    config: BundleConfig,
    composer_parent: Manifest | None,
) -> Manifest:
    """Return the bundle's manifest with fitted calibrators.

    `composer_parent` is that of the model whose composer was reused. Its default calibrators and
    its verifier are reused too, as they were fitted on more varied data than a user's.
    """
    manifest, calibration = bundle.manifest, dict(bundle.manifest.calibration)
    for source, parent in composer_parent.calibration.items() if composer_parent else ():
        if source in calibration:
            update = {"default": parent.default, "in_domain": parent.in_domain}
            calibration[source] = calibration[source].model_copy(update=update)
    if has_phrases(data):
        parser = Parser.open(bundle.directory).to(select_device())
        nouns = {*manifest.in_domain_nouns, *find_in_domain_nouns(data.split("train"), parser)}
        manifest = manifest.model_copy(update={"in_domain_nouns": tuple(sorted(nouns))})
    model = Model(replace(bundle, manifest=manifest), select_device())
    val = collect_examples(model, store, get_boxed_records(data)[1], config.seed)
    for source, examples in val.items():
        calibration[source] = fit_calibration(
            examples,
            calibration[source],
            config,
            is_fine_tuning=composer_parent is not None,
            fit_in_domain=has_phrases(data),
        )
    verifier = composer_parent.verifier if composer_parent else None
    return manifest.model_copy(update={"calibration": calibration, "verifier": verifier})


def fit_calibration(
    examples: Sequence[Example],
    initial: Calibration,
    config: BundleConfig,
    *,
    is_fine_tuning: bool,
    fit_in_domain: bool,
) -> Calibration:
    def fit_subset(subset: Sequence[Example], start: CalibratorConfig) -> CalibratorConfig:
        fitted = fit_calibrator(subset, start, config)
        return fitted.model_copy(update={"allows_verification": not is_fine_tuning})

    in_domain = [item for item in examples if "ensemble.is_active" in item.inputs.columns]
    others = [item for item in examples if "ensemble.is_active" not in item.inputs.columns]
    fitted: dict[str, CalibratorConfig] = {}
    if fit_in_domain:
        fitted["in_domain"] = fit_subset(in_domain, initial.in_domain)
    if custom := [item for item in others if "class_head.is_active" in item.inputs.columns]:
        # Much of a small dataset goes undetected, and calling that absent loses no correct answer.
        custom = [item._replace(counts_as_false_absent=False) for item in custom]
        fitted["custom_class"] = fit_subset(custom, initial.custom_class or initial.default)
    if not is_fine_tuning:  # on every phrase that the composer could have answered alone
        plain = [item for item in in_domain if item.inputs.columns["ensemble.in_domain_prob"] < 0.5]
        plain = [item.drop_columns("ensemble.") for item in plain]
        fitted["default"] = fit_subset([*others, *plain], initial.default)
    return initial.model_copy(update=fitted)


def find_in_domain_nouns(train: Sequence[Record], parser: Parser) -> set[str]:
    texts = [p.text for record in train if record.image for p in record.phrases]
    sample = texts[:: 1 + len(texts) // _MAX_PARSED_PHRASES]
    counts = Counter(parse.target.noun for parse in parser.parse(sample))
    return {noun for noun, count in counts.items() if count >= _MIN_NOUN_COUNT}


def collect_examples(
    model: Model, store: FeatureStore, val: Sequence[Record], seed: int
) -> dict[str, list[Example]]:
    """Run the first pass on the same phrases with each source of candidates."""
    examples: dict[str, list[Example]] = defaultdict(list)
    classes, sampler = list_class_names(val), NegativeSampler(val)
    records = val[:: 1 + len(val) // _MAX_IMAGES]
    for index, record in enumerate(track(records, "calibrating", len(records))):
        features, queries = store[record.id], list[CalibrationQuery]()
        for source in model.sources:
            if source not in (GIVEN, model.candidates) and index % 2:
                continue  # half of the images suffice for a source that is not the default
            boxes = [region.box for region in record.regions] if source == GIVEN else None
            grounder = model.build_scene(features, boxes, source).grounder
            assert isinstance(grounder, ComposerGrounder)
            if source == GIVEN:
                borrowed = sampler.sample(record, _BORROWED_PER_IMAGE, Random(record.id))
                queries += [(phrase.text, []) for phrase in borrowed]
                rng = Random(f"{seed} {record.id}")
                queries += generate_queries(record, grounder.context, classes, rng)
            # A generated part has no ground-truth box, so only proposals can answer it.
            answerable = [q for q in queries if boxes is None or all(b in boxes for b in q[1])]
            if answerable and grounder.context.box_count and not features.blank:
                phrases, targets = zip(*answerable, strict=True)
                scored = grounder.first_pass(phrases, [*map(grounder.parse_phrase, phrases)], None)
                examples[source] += [
                    build_example(item.inputs, item.query.composition, item_targets, record)
                    for item, item_targets in zip(scored, targets, strict=True)
                ]
    return examples


def generate_queries(
    record: Record, context: SceneContext, classes: Sequence[str], rng: Random
) -> Iterator[CalibrationQuery]:
    """Yield the mixture that users send: annotated phrases, each generated kind, and nonsense."""
    for phrase in rng.sample(record.phrases, min(len(record.phrases), _ANNOTATED_PER_IMAGE)):
        yield phrase.text, [record.regions[target].box for target in phrase.targets]
    yield from ((text, []) for text in _recolor_phrases(record, rng))
    features, networks = context.candidate_features, context.networks
    given, proposed = (
        features.select(mask.nonzero()[:, 0]) for mask in (features.given, ~features.given)
    )
    graph = build_scene_graph(record, given, proposed, networks.text_embedder, classes, rng)
    # A user's dataset is small, and its class names are the most common queries.
    for name in classes if networks.custom_classes else ():
        boxes = [item.box for item in graph.objects if name in item.names]
        if len(boxes) == 1 or (record.complete and not boxes):
            yield f"the {singularize(name)}", boxes
    for query in sample_queries(graph, _GENERATED_PER_IMAGE, rng):
        yield sample_phrase(query.entity, rng), [graph.objects[t].box for t in query.targets]
    if rng.random() < _NONSENSE_PROBABILITY:
        samplers = (
            ood_examples.sample_foreign_phrase,
            ood_examples.sample_keyboard_noise,
            ood_examples.sample_pseudoword,
        )
        yield rng.choice(samplers)(rng), []


def _recolor_phrases(record: Record, rng: Random) -> list[str]:
    """Return phrases with a bright color that no annotation uses, which seldom match anything."""
    sentences = [tokenize(phrase.text) for phrase in record.phrases]
    used_colors = {BASIC_COLOR_BY_WORD.get(word) for words in sentences for word in words}
    if not (colors := [color for color in _BRIGHT_COLORS if color not in used_colors]):
        return []
    colored = [words for words in sentences if sum(w in BASIC_COLOR_BY_WORD for w in words) == 1]
    return [
        " ".join(rng.choice(colors) if word in BASIC_COLOR_BY_WORD else word for word in words)
        for words in rng.sample(colored, min(len(colored), _RECOLORED_PER_IMAGE))
    ]
