from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from refexp.config import Config
from refexp.config.loading import load_config
from refexp.errors import InputError


@pytest.fixture
def write_params(tmp_path):
    def write_file(text):
        (tmp_path / "params.yaml").write_text(text, encoding="utf-8")
        return tmp_path / "params.yaml"

    return write_file


def test_precedence_is_overrides_then_file_then_defaults(write_params):
    file = write_params("joint:\n  learning_rate: 1e-4\n  weights: {listener: 2, reinforce: 3}\n")

    joint = load_config(file, ["joint.weights.reinforce=4", "joint.weights.reinforce=0"]).joint

    assert (joint.learning_rate, joint.weights.listener, joint.weights.reinforce) == (1e-4, 2, 0)
    assert joint.weights.likelihood == Config().joint.weights.likelihood


def test_one_field_of_a_nested_default_leaves_its_siblings():
    backbone = load_config(None, ["features.backbone.revision=123"]).features.backbone

    assert (backbone.name, backbone.revision) == (Config().features.backbone.name, "123")


def test_override_values_take_their_fields_types():
    config = load_config(
        None,
        [
            "prepare.data=shelf #2: a=b.csv",
            "prepare.phrase_field=2024",
            "vocabulary.text_tower=null",
            "vocabulary.never_say=[no, cheap]",
            "evaluate.meteor=false",
        ],
    )

    assert (config.prepare.data, config.prepare.phrase_field) == (Path("shelf #2: a=b.csv"), "2024")
    assert config.vocabulary.text_tower is None
    assert config.vocabulary.never_say == ("no", "cheap")
    assert config.evaluate.meteor is False


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "\ufeffjoint:\r\n  # epochs: 3\r\n"])
def test_a_file_that_sets_nothing_gives_the_defaults(write_params, text):
    assert load_config(write_params(text)) == Config()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("joint: {epoch: 3}", "joint.epoch; did you mean joint.epochs"),
        ("tolerance: 0.1", "did you mean gate.tolerance"),
        ("joint: {epochs: -1}", "joint.epochs=-1"),
        ("joint: {epochs: .nan}", "joint.epochs"),
        ("joint: 3", "joint is a section"),
        ("mil:\n  seed: 1\n  seed: 2\n", 'line 3: found duplicate key "seed"'),
        ("mil:\n\tseed: 1\n", "line 2"),
        ("- joint\n", "must hold sections"),
        ("joint: !!python/name:os.getcwd", "constructor"),
    ],
)
def test_a_bad_file_is_refused_by_name(write_params, text, message):
    with pytest.raises(InputError, match=message):
        load_config(write_params(text))


def test_a_missing_file_and_a_bare_key_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml"):
        load_config(tmp_path / "absent.yaml")
    with pytest.raises(InputError, match="KEY=VALUE"):
        load_config(None, ["joint.epochs"])


@given(
    st.sampled_from(["joint", "joint.epochs", "joint.epochs.x", "vocabulary.may_say", ".", "a b"]),
    st.text("[]{}:,'\"&*!?-~ .1ea\n\x00", max_size=8),
)
def test_any_override_gives_a_config_or_an_input_error(key, value):
    try:
        assert isinstance(load_config(None, [f"{key}={value}"]), Config)
    except InputError as error:
        assert str(error)
