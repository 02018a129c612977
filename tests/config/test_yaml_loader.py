import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from refexp.config.loading import load_config
from refexp.config.yaml_loader import MAX_YAML_SIZE, load_yaml
from refexp.errors import InputError
from refexp.scaffold.yaml_text import dump_yaml


def build_alias_chain(length, width):
    links = (f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * width)}]\n" for i in range(length))
    return "a0: &a0 [x]\n" + "".join(links)


INVALID_FILES = {
    "flow nesting": ("joint: " + "[" * 50_000 + "]" * 50_000, "32 levels"),
    "block nesting": ("".join(f"{' ' * i}a:\n" for i in range(500)), "32 levels"),
    "alias nesting": (build_alias_chain(200, 1), "32 levels"),
    "alias cycle": ("joint: &a {weights: *a}", "32 levels"),
    "alias expansion": (build_alias_chain(20, 9), "aliases that expand"),
    "large file": ("#" * (MAX_YAML_SIZE + 1), "over the limit"),
    "many keys": ("".join(f"key{i}: 1\n" for i in range(500)), "and 490 more errors"),
    "long key": (f"? {'k' * 10_000}\n: 1", "unknown parameter kkk"),
    "long alias": (f"joint: *{'k' * 10_000}", "undefined alias"),
    "wide value": (build_alias_chain(5, 6) + "joint: {epochs: *a5}", "joint.epochs"),
    "mistagged value": ("joint: !!bool maybe", "is not YAML"),
    "unhashable key": ("? [{a: 1}]\n: 1", r"params\.yaml"),
}


@pytest.mark.parametrize(("text", "message"), INVALID_FILES.values(), ids=INVALID_FILES)
def test_invalid_params_give_short_and_quick_error(tmp_path, text, message):
    (tmp_path / "params.yaml").write_text(text)
    start_time = time.process_time()

    with pytest.raises(InputError, match=message) as error:
        load_config(tmp_path / "params.yaml")

    assert time.process_time() - start_time < 2
    assert len(str(error.value)) < 1000


def test_anchors_and_merge_keys_are_supported():
    values = load_yaml("reward: &small {width: 16}\nmil: {<<: *small, seed: 1}", "params.yaml")
    assert values == {"reward": {"width": 16}, "mil": {"width": 16, "seed": 1}}


def test_options_keep_scalars_as_text_and_allow_duplicate_keys():
    assert load_yaml("names: [007, null]", "data.yaml", as_text=True) == {"names": ["007", "null"]}
    assert load_yaml("a: 1\na: 1", "data.yaml", allow_duplicate_keys=True) == {"a": 1}


@given(
    st.recursive(
        st.none() | st.integers() | st.text("ab: #1", max_size=4),
        lambda values: st.lists(values) | st.dictionaries(st.sampled_from("xyz"), values),
        max_leaves=12,
    )
)
def test_document_within_limits_loads_as_ruamel_loads_it(value):
    text = dump_yaml([value, value])  # the second copy of a collection is an alias
    assert load_yaml(text, "test.yaml") == YAML(typ="safe").load(text) == [value, value]
