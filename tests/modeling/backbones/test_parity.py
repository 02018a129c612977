"""Networks built directly from their weight files, compared with transformers' implementations."""

import shutil

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from refexp import InputError
from refexp.config.vision import MINILM, OWL, Pretrained
from refexp.language.tokenization import tokenize_phrase
from refexp.modeling.backbones.siglip_text import TextTower
from refexp.modeling.detectors import owlvit
from refexp.modeling.detectors.owlvit_text import OwlVitTextTower
from refexp.modeling.layers.pretrained_weights import Checkpoint
from refexp.modeling.parser.network import Parser, ParserNetworkConfig
from refexp.modeling.pretrained import locate_model

CPU = torch.device("cpu")


@pytest.mark.parametrize(("precision", "error"), [("float32", 2e-3), ("int8", 0.08), ("", 0.08)])
@torch.no_grad()
def test_siglip_text_tower_matches_transformers(tiny_backbone, monkeypatch, precision, error):
    monkeypatch.setenv("REFEXP_PRECISION", precision)
    tower, words = TextTower(tiny_backbone, CPU), ["cup", "zebra", "antidisestablishment"]
    ids = torch.tensor([row.ids for row in tower.tokenizer.encode_batch(words)])
    expected = transformers.SiglipTextModel.from_pretrained(tiny_backbone)(ids).pooler_output
    assert expected.std(0).mean() > 0.2  # or any word's would pass for another's
    assert_close(tower(words), expected, atol=error, rtol=0)


@torch.no_grad()
def test_parser_encoder_matches_transformers():
    encoder = Pretrained(name=MINILM)
    parser, expected = (
        Parser(ParserNetworkConfig(encoder=encoder, layers=6)),
        transformers.BertModel.from_pretrained(locate_model(encoder)),
    )
    phrases = [tokenize_phrase(text) for text in ("cup", "the xylophones left of the red door")]
    ids, attention_mask, *_ = map(torch.from_numpy, parser.tokenizer.encode_phrases(phrases))
    hidden = parser.embeddings(ids)
    for layer in parser.layers:
        hidden = layer(hidden, attention_mask)
    assert_close(
        hidden[attention_mask], expected(ids, attention_mask)[0][attention_mask], atol=1e-4, rtol=0
    )


@pytest.fixture(scope="module")
def tokenizers():
    directory = locate_model(Pretrained(name=OWL), owlvit.FILES)
    return OwlVitTextTower(directory, CPU).tokenizer, transformers.CLIPTokenizer.from_pretrained(
        directory
    )


@given(st.lists(st.text(max_size=4) | st.sampled_from(["man's", "I'll", " ", "42", "T-Shirt"])))
def test_tokenizer_matches_clip_tokenizer(tokenizers, parts):
    actual, expected = tokenizers
    text = "".join(parts)
    assert actual.encode(text).ids == expected(text, truncation=True, max_length=16)["input_ids"]


@pytest.mark.parametrize("tower", ["vision_config", "text_config"])
@pytest.mark.parametrize("model", ["siglip", "owlvit"])
def test_config_defaults_match_transformers(tiny_owl, tmp_path, model, tower):
    shutil.copy(tiny_owl / "model.safetensors", tmp_path)
    (tmp_path / "config.json").write_text(f'{{"model_type": "{model}"}}')
    actual = Checkpoint.open(tmp_path, CPU, tower).config
    expected = getattr(transformers.AutoConfig.for_model(model), tower)
    assert len(actual) == 3 and actual == {name: getattr(expected, name) for name in actual}


def test_checkpoint_of_other_architecture_is_rejected(tiny_backbone):
    with pytest.raises(InputError, match="not the kind of network"):
        owlvit.OwlVit(tiny_backbone, CPU, 96)
