"""SigLIP 2's text tower, which embeds text in the same space as the regions."""

from collections.abc import Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor

from refexp.config.vision import Pretrained
from refexp.devices import get_compute_dtype
from refexp.modeling.layers.kernels import build_linear
from refexp.modeling.layers.pretrained_weights import Checkpoint
from refexp.modeling.layers.transformer import build_text_blocks
from refexp.modeling.pretrained import TOKENIZER, WEIGHTS, get_shared_network, locate_model
from refexp.progress import track

_BATCH_SIZE = 32


def load_text_tower(model: Pretrained, device: torch.device) -> TextTower:
    return get_shared_network(TextTower, locate_model(model, (*WEIGHTS, TOKENIZER)), device)


class TextTower:
    def __init__(self, directory: Path, device: torch.device) -> None:
        self.device, self.dtype = device, get_compute_dtype(device)
        tower = Checkpoint.open(directory, device, "text_config").with_prefix("text_model")
        self.positions = tower.copy_tensor("embeddings.position_embedding.weight")  # (L, D)
        self.blocks = build_text_blocks(tower, causal=False, quantized=True)
        self.norm = tower.build_layer_norm("final_layer_norm")
        self.head = build_linear(*tower.get_affine("head"), device)
        # This table is two thirds of the tower. In a separate mapping, only used rows take memory.
        self.table = Checkpoint.open(directory, device).get_mapped(
            "text_model.embeddings.token_embedding.weight"
        )
        # The output is read at the last position, so the padding length affects it.
        length = len(self.positions)
        self.tokenizer = Tokenizer.from_file(str(directory / TOKENIZER))
        self.tokenizer.enable_truncation(length)
        self.tokenizer.enable_padding(length=length, pad_id=0)

    @torch.no_grad()
    def __call__(self, words: Sequence[str]) -> Tensor:
        """Return the embeddings (len(words), D) on the CPU."""
        starts = range(0, len(words), _BATCH_SIZE)
        vectors = []
        for start in track(starts, "words", len(starts)):
            encoded = self.tokenizer.encode_batch(words[start : start + _BATCH_SIZE])
            rows = self.table[torch.tensor([row.ids for row in encoded])].to(self.device)
            last = self.norm(self.blocks(rows + self.positions)[:, -1])  # (B, D)
            vectors.append(self.head(last.to(self.dtype)).float().cpu())
        return torch.cat(vectors)
