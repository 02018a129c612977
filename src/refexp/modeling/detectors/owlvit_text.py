"""OWL-ViT's text tower, which turns a noun into a query for its patches."""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from tokenizers import Regex, Tokenizer, normalizers, pre_tokenizers, processors
from tokenizers.models import BPE
from torch import Tensor

from refexp.modeling.layers.pretrained_weights import Checkpoint
from refexp.modeling.layers.transformer import build_text_blocks

_START, _END = "<|startoftext|>", "<|endoftext|>"
_CLIP_WORD = r"'(?:[stmd]|re|ve|ll)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
_BATCH_SIZE = 128


class OwlVitTextTower:
    def __init__(self, directory: Path, device: torch.device) -> None:
        weights = Checkpoint.open(directory, device, "text_config").with_prefix("owlvit")
        tower, self.device = weights.with_prefix("text_model"), device
        self.positions = tower.copy_tensor("embeddings.position_embedding.weight")  # (L, D)
        self.blocks = build_text_blocks(tower, causal=True)
        self.norm = tower.build_layer_norm("final_layer_norm")
        self.projection = weights.copy_tensor("text_projection.weight")
        # In a separate mapping, only the rows that are used take memory.
        self.table = Checkpoint.open(directory, device).get_mapped(
            "owlvit.text_model.embeddings.token_embedding.weight"
        )
        self.tokenizer = build_clip_tokenizer(directory, len(self.positions))

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        """Return unit vectors (len(texts), E) on the CPU, independent of the batch."""
        vectors: dict[int, Tensor] = {}
        rows, max_length = [self.tokenizer.encode(text).ids for text in texts], len(self.positions)
        for length, min_length in ((max_length // 2, 0), (max_length, max_length // 2)):
            indexes = [index for index, row in enumerate(rows) if min_length < len(row) <= length]
            for start in range(0, len(indexes), _BATCH_SIZE):
                batch_indexes = indexes[start : start + _BATCH_SIZE]
                # Attention is causal, so padding after a text needs no mask.
                ids = torch.tensor([(rows[i] + [0] * length)[:length] for i in batch_indexes])
                hidden = self.blocks(self.table[ids].to(self.device) + self.positions[:length])
                for index, states in zip(batch_indexes, hidden, strict=True):
                    vectors[index] = self.projection @ self.norm(states[len(rows[index]) - 1])
        return F.normalize(torch.stack([vectors[i] for i in range(len(rows))]).cpu(), dim=-1)


def build_clip_tokenizer(directory: Path, max_length: int) -> Tokenizer:
    files = str(directory / "vocab.json"), str(directory / "merges.txt")
    tokenizer = Tokenizer(BPE.from_file(*files, end_of_word_suffix="</w>", unk_token=_END))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), normalizers.Lowercase()])
    words = pre_tokenizers.Split(Regex(_CLIP_WORD), "removed", invert=True)
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    special_tokens = [(token, tokenizer.token_to_id(token)) for token in (_START, _END)]
    tokenizer.post_processor = processors.TemplateProcessing(
        [_START, "$A", _END], special_tokens=special_tokens
    )
    tokenizer.enable_truncation(max_length)
    return tokenizer
