"""The verification pass and its providers, on a tiny model that `refexp calibrate` fitted."""

from dataclasses import replace
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import refexp
from refexp.config.calibration import CalibrateConfig, DataSubset, ShortlistConfig
from refexp.data.dataset import open_dataset
from refexp.errors import InputError
from refexp.inference.features import crops, registry
from refexp.inference.features.base import Features, QueryFeatureProvider, to_columns
from refexp.inference.features.ocr import match_word
from refexp.inference.model import Model
from refexp.language.en.contrasts import find_contrasts
from refexp.modeling.features.crop_encoder import compute_crop_window
from refexp.modeling.parser.network import Parser
from refexp.stages.calibrate import calibrate_bundle
from refexp.structures.parse_tree import ALL, Entity, Modifier, Parse, Relation

STAR = Entity("star")
# The tiny parser is inaccurate, so these phrases have fixed parses.
PARSES = {
    "circle": Parse(Entity("circle")),
    "the closed square": Parse(Entity("square", (Modifier("closed"),))),
    "the red stars": Parse(Entity("star", (Modifier("red"),), count=ALL)),
    "the mug by the star": Parse(Entity("mug", relations=(Relation("next_to", (STAR,)),))),
    "something to cut with": Parse(Entity("", (Modifier("to cut with", kind="function"),))),
    "la taza": Parse(Entity("taza"), english_prob=0.01),
}
RECIPE = CalibrateConfig(
    weights_from=(DataSubset(split="train", max_images=3),),
    thresholds_from=DataSubset(split="val", max_images=2),
    steps=2,
    batch_phrases=4,
)


class WidthFeatures(QueryFeatureProvider):
    name, verifies = "width", True

    def compute_query_features(self, query):
        boxes = torch.tensor(self.context.ensemble.boxes)
        return Features(to_columns({"width.pixels": boxes[:, 2] - boxes[:, 0]}))


@pytest.fixture(autouse=True)
def fixed_parses(monkeypatch):
    parse = Parser.parse
    monkeypatch.setattr(
        Parser, "parse", lambda self, texts: [PARSES.get(t) or parse(self, [t])[0] for t in texts]
    )


@pytest.fixture(scope="module")
def calibrated(open_model, open_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("calibrated")
    calibrate_bundle(RECIPE, open_model.bundle, open_run / "dataset", directory)
    return directory


@pytest.fixture(scope="module")
def record(open_run):
    return open_dataset(open_run / "dataset").split("test")[0]


@pytest.fixture
def crop_calls(monkeypatch):
    calls, embed_crop = [], crops.embed_crop
    monkeypatch.setattr(crops, "embed_crop", lambda *a: calls.append(a[2]) or embed_crop(*a))
    return calls


def test_calibrate_adds_weights_for_every_level(calibrated, open_model):
    bundle = refexp.load(calibrated / "bundle").bundle
    verifier = bundle.manifest.verifier
    assert bundle.id != open_model.id
    assert bundle.manifest.calibration == open_model.bundle.manifest.calibration
    assert verifier.whole_phrase.ranking["crop.phrase_score"] != 0
    assert verifier.whole_phrase_retrieval["phrase.pooled_similarity"] != 0


def test_calibrate_resumes_from_its_cache(calibrated, open_model, open_run, crop_calls):
    before = (calibrated / "bundle" / "manifest.json").read_bytes()
    calibrate_bundle(RECIPE, open_model.bundle, open_run / "dataset", calibrated)
    assert not crop_calls
    assert (calibrated / "bundle" / "manifest.json").read_bytes() == before


def test_calibrate_refuses_to_overwrite_other_bundles(calibrated, open_model, open_run):
    with pytest.raises(InputError, match="was not written by"):
        calibrate_bundle(RECIPE, open_model.bundle, open_run / "dataset", open_run)
    with pytest.raises(InputError, match="would be overwritten"):
        calibrate_bundle(RECIPE, refexp.load(calibrated / "bundle").bundle, open_run, calibrated)


@pytest.mark.parametrize("boxes_given", [False, True])
def test_answers_do_not_depend_on_phrase_order(calibrated, record, boxes_given):
    boxes = [region.box for region in record.regions] if boxes_given else None
    model, phrases = refexp.load(calibrated / "bundle"), list(PARSES)
    expected = {phrase: model.encode(record.image, boxes).find(phrase) for phrase in phrases}
    Random(0).shuffle(phrases)
    scene = refexp.load(calibrated / "bundle").encode(record.image, boxes)
    assert {phrase: scene.find(phrase) for phrase in phrases} == expected


def test_crops_are_cached_and_skipped_in_fast_mode(calibrated, open_model, record, crop_calls):
    fast = refexp.load(calibrated / "bundle", mode="fast").encode(record.image)
    assert fast.find("circle") == open_model.encode(record.image).find("circle")
    assert not crop_calls
    refexp.load(calibrated / "bundle").encode(record.image).find_all([*PARSES, "circle"])
    assert crop_calls and len(set(crop_calls)) == len(crop_calls)


def test_exact_answer_is_not_verified(calibrated, record, crop_calls):
    scene = refexp.load(calibrated / "bundle").encode(
        record.image, [[10, 10, 60, 60], [90, 10, 150, 60]], ["mug", "circle"]
    )
    match = scene.find("circle")
    assert (match.status, match.indexes, crop_calls) == ("found", [1], [])


@pytest.mark.parametrize("mode", ["accurate", "fast"])
def test_other_language_is_matched_whole_and_never_found(calibrated, record, mode, crop_calls):
    model = with_verifier(refexp.load(calibrated / "bundle", mode=mode), "whole_phrase")
    match = model.encode(record.image).find("la taza")
    assert (match.status, match.ambiguity_reason) == ("ambiguous", "low_confidence")
    assert crop_calls and match.box


def test_unknown_mode_is_refused(calibrated):
    with pytest.raises(InputError, match="mode must be one of accurate, fast, not 'quick'"):
        refexp.load(calibrated / "bundle", mode="quick")


def with_verifier(model, name, **values):
    """Return `model` with thresholds of zero, and `values`, in the verifier's calibrator `name`."""
    manifest = model.bundle.manifest
    values |= {"absent_below": 0.0, "found_from": 0.0}
    update = {name: getattr(manifest.verifier, name).model_copy(update=values)}
    manifest = manifest.model_copy(update={"verifier": manifest.verifier.model_copy(update=update)})
    return Model(replace(model.bundle, manifest=manifest), model.device, mode=model.mode)


def test_new_provider_needs_one_registry_entry(
    calibrated, open_model, open_run, record, monkeypatch, tmp_path
):
    model, boxes = refexp.load(calibrated / "bundle"), [[0, 0, 40, 40], [50, 50, 250, 90]]
    before = model.encode(record.image, boxes).find("circle")
    monkeypatch.setattr(registry, "PROVIDERS", [*registry.PROVIDERS, WidthFeatures])
    assert model.encode(record.image, boxes).find("circle") == before  # its weight starts at zero

    for weight, expected in ((1.0, 1), (-1.0, 0)):
        weighted = with_verifier(model, "default", ranking={"width.pixels": weight})
        assert weighted.encode(record.image, boxes).find("circle").index == expected
    calibrate_bundle(RECIPE, open_model.bundle, open_run / "dataset", tmp_path)
    verifier = refexp.load(tmp_path / "bundle").bundle.manifest.verifier
    assert verifier.whole_phrase.ranking["width.pixels"] != 0


@pytest.mark.parametrize("provider_type", registry.PROVIDERS)
def test_provider_contract(calibrated, record, provider_type):
    grounder = refexp.load(calibrated / "bundle").encode(record.image).grounder
    context, verifier = grounder.context, grounder.verifier
    parses = {phrase: grounder.parse_phrase(phrase) for phrase in PARSES}
    parses["star X"] = Parse(Entity("star", (Modifier("X", kind="text"),)))
    queries = [
        verifier.inspect_shortlist(verifier.retrieve(first)).first.query
        for first in grounder.first_pass(list(parses), list(parses.values()), None)
    ]
    provider = provider_type(context, verifier.config)
    together = provider.compute_features(queries)
    assert any(features.columns for features in together)
    for query, features in zip(queries, together, strict=True):
        (alone,) = provider.compute_features([query])
        torch.testing.assert_close(vars(alone), vars(features), atol=1e-4, rtol=0)
        width = len(context.candidate_features.boxes)
        assert all(v.shape in ((1,), (context.box_count,)) for v in features.columns.values())
        assert all(
            v.shape == (len(query.rows.entities), width) for v in features.instances.values()
        )
        assert all(v.shape == (len(query.rows.checks), width) for v in features.checks.values())
        assert all(v.isfinite().all() for level in vars(features).values() for v in level.values())


@given(
    st.integers(1, 3000), st.integers(1, 3000), st.lists(st.floats(0, 1), min_size=4, max_size=4)
)
def test_crop_window_lies_in_the_image_and_covers_the_box(width, height, fractions):
    (x_min, x_max), (y_min, y_max) = sorted(fractions[:2]), sorted(fractions[2:])
    box = (x_min * width, y_min * height, x_max * width, y_max * height)
    left, top, right, bottom = compute_crop_window(box, (width, height), ShortlistConfig())
    assert 0 <= left < right <= width and 0 <= top < bottom <= height
    assert max(left - box[0], top - box[1], box[2] - right, box[3] - bottom) <= 0.5001


@pytest.mark.parametrize(
    ("word", "line", "expected"),
    [
        ("fragile", "FRAGILE!", 1),
        ("fragile", "FRAG1LE", 6 / 7),
        ("fragile", "FRA GILE", 1),
        ("fragile", "AGED", 0),
        ("ausser", "Außer Betrieb", 1),
        ("88", "Bus 88", 1),
        ("88", "188", 0),
        ("88", "86", 0),
        ("no", "NORTH", 0),
    ],
)
def test_match_word(word, line, expected):
    assert match_word(word, line) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("modifier", "attribute", "alternative"),
    [
        ("closed", "closed", "open"),
        ("made of wood", "wooden", "metal"),
        ("turned off", "switched off", "switched on"),
        ("dark brown", "brown", "red"),
    ],
)
def test_find_contrasts(modifier, attribute, alternative):
    actual, alternatives = find_contrasts(modifier)
    assert actual == attribute and alternative in alternatives and attribute not in alternatives


def test_preposition_is_not_a_state():
    assert find_contrasts("leaning on it") is None


def test_scene_from_features_alone_uses_the_first_pass(calibrated, open_model):
    image, model = Image.radial_gradient("L"), refexp.load(calibrated / "bundle")
    scene = model.build_scene(model.encode(image).features, None)
    assert scene.find("circle") == open_model.encode(image).find("circle")
