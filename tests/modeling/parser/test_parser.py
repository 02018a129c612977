import csv
from random import Random

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from refexp.config.training import ScheduleConfig
from refexp.errors import InputError
from refexp.language.tokenization import tokenize_phrase
from refexp.modeling.parser.network import Parser, ParserNetworkConfig
from refexp.modeling.parser.word_pieces import TokenBatch
from refexp.training.loop import train
from refexp.training.parser import ParserObjective


@pytest.fixture(scope="module")
def parser(tiny_bert):
    torch.manual_seed(0)
    return Parser(ParserNetworkConfig(encoder=tiny_bert, layers=2))


def test_the_last_word_of_a_long_phrase_is_read(parser):
    first, second = parser.parse(["a " * 240 + "cup", "a " * 240 + "dog"])
    assert first.english_prob != second.english_prob


def test_padding_does_not_change_the_logits(parser):
    phrases = [tokenize_phrase(text) for text in ("red cup", "the second dog on the SOFA")]
    together, alone = (
        parser(TokenBatch(*map(torch.from_numpy, parser.tokenizer.encode_phrases(batch))))
        for batch in (phrases, phrases[:1])
    )
    assert torch.allclose(together.labels["role"][0, :3], alone.labels["role"][0], atol=1e-5)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.text(max_size=500))
@example("")
@example("a " * 250)
@example("\ud55c" * 500)
@example("cup \ud800\x00")
def test_any_text_has_a_tree(parser, phrase):
    [parse] = parser.parse([phrase])
    assert all(0 <= p <= 1 for p in (parse.confidence, parse.english_prob, parse.in_domain_prob))
    for entity in parse.target.walk():
        assert all(modifier.text for modifier in entity.modifiers)
        assert all(len(r.landmarks) == 1 or r.preposition == "between" for r in entity.relations)


def test_workers_build_the_same_batches(parser):
    objective = ParserObjective(parser, ["widget"], ["guy left"], validation_size=1, worker_count=1)
    batches = objective.iter_batches(([0] * 4, Random(seed)) for seed in range(5))
    for seed, batch in zip(range(5), batches, strict=True):
        torch.testing.assert_close(batch, objective.build_batch([0] * 4, Random(seed)))


def test_saving_keeps_all_but_the_embeddings(tiny_bert, tmp_path):
    parser = Parser(ParserNetworkConfig(encoder=tiny_bert, layers=1))
    for weights in parser.layers.parameters():
        weights.data += 0.1
    parser.save(tmp_path)
    saved = load_file(tmp_path / Parser.file)
    assert {weights.dtype for weights in saved.values()} == {torch.float16}
    assert not [name for name in saved if name.startswith("embeddings.")]
    torch.testing.assert_close(
        Parser.open(tmp_path).state_dict(), parser.state_dict(), atol=1e-3, rtol=1e-3
    )


def test_too_many_layers_are_refused(tiny_bert):
    with pytest.raises(InputError, match="cannot have 3 layers"):
        Parser(ParserNetworkConfig(encoder=tiny_bert, layers=3))


def test_domain_loss_does_not_train_the_encoder(tiny_bert):
    parser = Parser(ParserNetworkConfig(encoder=tiny_bert, layers=1))
    objective = ParserObjective(parser, [], ["guy left"], validation_size=4)
    objective.compute_losses(objective.build_batch([0] * 10, Random(0)))["domain"].backward()
    trained = {name.split(".")[0] for name, w in parser.named_parameters() if w.grad is not None}
    assert trained == {"domain_head"}


def test_training_lowers_the_loss_and_leaves_the_embeddings(tiny_bert, tmp_path):
    torch.manual_seed(0)
    parser = Parser(ParserNetworkConfig(encoder=tiny_bert, layers=1))
    before = parser.embeddings.words.clone()
    objective = ParserObjective(parser, ["Widget", "", "of"], ["guy left"], validation_size=32)
    schedule = ScheduleConfig(steps=24, batch_images=16, learning_rate=0.02)
    train(objective, schedule, output_directory=tmp_path, checkpoints=tmp_path / "checkpoints")
    with (tmp_path / "curves.csv").open() as file:
        first, *_, last = (float(row["val_loss"]) for row in csv.DictReader(file))
    assert last < 0.6 * first
    assert torch.equal(parser.embeddings.words, before)
