"""The parser's text encoder. Its layers keep BERT's own names, under which bundles store them."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.modeling.layers.kernels import EmptyLinear
from refexp.modeling.layers.pretrained_weights import Checkpoint


class Embeddings(nn.Module):
    """Frozen."""

    words: Tensor
    positions: Tensor

    def __init__(self, weights: Checkpoint) -> None:
        super().__init__()
        self.register_buffer(
            "words", weights.get_mapped("word_embeddings.weight"), persistent=False
        )
        positions = weights.copy_tensor("position_embeddings.weight")
        positions += weights.copy_tensor("token_type_embeddings.weight")[0]
        self.register_buffer("positions", positions, persistent=False)
        self.norm = weights.build_layer_norm("LayerNorm")
        self.dropout = nn.Dropout(weights.config["hidden_dropout_prob"])

    def forward(self, ids: Tensor) -> Tensor:
        """(B, T) -> (B, T, W). Pieces past the last position share it, so none is cut off."""
        position_ids = torch.arange(ids.shape[1], device=ids.device).clamp(
            max=len(self.positions) - 1
        )
        return self.dropout(self.norm(self.words[ids] + self.positions[position_ids]))


class Layer(nn.Module):
    def __init__(self, weights: Checkpoint) -> None:
        super().__init__()
        self.heads = weights.config["num_attention_heads"]
        self.attention_dropout = weights.config["attention_probs_dropout_prob"]
        projections = {
            n: _load_linear(weights, f"attention.self.{n}") for n in ("query", "key", "value")
        }
        self.attention = nn.ModuleDict(
            {
                "self": nn.ModuleDict(projections),
                "output": _Output(weights.with_prefix("attention.output")),
            }
        )
        self.intermediate = nn.ModuleDict({"dense": _load_linear(weights, "intermediate.dense")})
        self.output = _Output(weights.with_prefix("output"))

    def forward(self, hidden: Tensor, attention_mask: Tensor) -> Tensor:
        """(B, T, W), and (B, T) false for padding -> (B, T, W)"""
        query, key, value = (
            project(hidden).unflatten(-1, (self.heads, -1)).transpose(1, 2)  # (B, H, T, d)
            for project in self.attention["self"].children()
        )
        attended = F.scaled_dot_product_attention(
            query, key, value, attention_mask[:, None, None], self.attention_dropout * self.training
        )
        hidden = self.attention["output"](attended.transpose(1, 2).flatten(2), hidden)
        return self.output(F.gelu(self.intermediate["dense"](hidden)), hidden)


class _Output(nn.Module):
    def __init__(self, weights: Checkpoint) -> None:
        super().__init__()
        self.dense = _load_linear(weights, "dense")
        self.LayerNorm = weights.build_layer_norm("LayerNorm").requires_grad_(True)
        self.dropout = nn.Dropout(weights.config["hidden_dropout_prob"])

    def forward(self, update: Tensor, hidden: Tensor) -> Tensor:
        return self.LayerNorm(hidden + self.dropout(self.dense(update)))


def _load_linear(weights: Checkpoint, name: str) -> nn.Linear:
    weight, bias = weights.copy_tensor(f"{name}.weight"), weights.copy_tensor(f"{name}.bias")
    layer = EmptyLinear(weight.shape[1], len(weight))
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer
