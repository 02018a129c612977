"""Networks with random weights, for tests and benchmarks that must not download anything."""

import json
import re
import string
from pathlib import Path

import torch

from refexp.language.en.lexicon import load_sections


def save_random_siglip(directory: Path, layers: dict[str, int], image_size: int) -> None:
    """`layers` changes the base model's sizes. Its tokenizer spells words letter by letter."""
    from tokenizers import Tokenizer, models
    from transformers import SiglipConfig, SiglipModel

    letters = ["<pad>", "<unk>", *string.ascii_lowercase]
    text = {"vocab_size": len(letters), "max_position_embeddings": 12}
    text |= dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
    vision = {"image_size": image_size}
    torch.manual_seed(0)
    config = SiglipConfig(text_config=layers | text, vision_config=layers | vision)
    SiglipModel(config).save_pretrained(directory)
    spelling = models.BPE({letter: i for i, letter in enumerate(letters)}, [], unk_token="<unk>")
    Tokenizer(spelling).save(str(directory / "tokenizer.json"))


def save_random_owl(
    directory: Path, layers: dict[str, int], image_size: int, version: str = "OwlViT"
) -> None:
    """Save an "OwlViT" or "Owlv2" whose boxes are near their patches, with a letter tokenizer."""
    import transformers

    letters = [letter + end for end in ("", "</w>") for letter in string.ascii_lowercase]
    # The text tower reads its answer at the highest id, so the end must come last.
    pieces = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    text = {"vocab_size": len(pieces), "max_position_embeddings": 16}
    text |= {"bos_token_id": len(pieces) - 2, "eos_token_id": len(pieces) - 1}
    torch.manual_seed(0)
    network = getattr(transformers, f"{version}ForObjectDetection")(
        getattr(transformers, f"{version}Config")(
            text_config=layers | text,
            vision_config=layers | {"image_size": image_size, "patch_size": 16},
            projection_dim=layers.get("hidden_size", 512),
        )
    )
    for module in (*network.box_head.modules(), *network.class_head.modules()):
        if isinstance(module, torch.nn.Linear):
            module.reset_parameters()
    network.box_head.dense2.bias.data = torch.tensor([0, 0, 0.5, 0.5])
    network.class_head.logit_shift.bias.data.fill_(-4)  # most names fit no patch
    network.save_pretrained(directory)
    (directory / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
    (directory / "merges.txt").write_text("#version: 0.2\n")


def save_random_sam(directory: Path) -> None:
    """SAM 2.1 at its smallest size, which is that of transformers' defaults."""
    from transformers import Sam2Config, Sam2Model

    torch.manual_seed(0)
    Sam2Model(Sam2Config()).save_pretrained(directory)


def list_grammar_words() -> set[str]:
    """For `save_random_bert`: spelt letter by letter, phrases are four times as long."""
    text = " ".join(entry for entries in load_sections().values() for entry in entries)
    return set(re.findall("[a-z]+", text))


def save_random_bert(directory: Path, layers: dict[str, int], words: set[str]) -> None:
    """It spells any other word, and has fewer positions than a long phrase has words."""
    from tokenizers.implementations import BertWordPieceTokenizer
    from transformers import BertConfig, BertModel

    letters = [start + letter for start in ("", "##") for letter in string.ascii_lowercase]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted({*words, *letters, ",", "'"})]
    torch.manual_seed(0)
    config = BertConfig(vocab_size=len(pieces), max_position_embeddings=64, **layers)
    BertModel(config).save_pretrained(directory)
    tokenizer = BertWordPieceTokenizer({piece: i for i, piece in enumerate(pieces)})
    tokenizer.save(str(directory / "tokenizer.json"))
