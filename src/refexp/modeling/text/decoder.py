"""The conditional language model inside both the speaker and the context model."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.modeling.text.sentence_encoder import Lstm, State, WordEmbedding
from refexp.structures.regions import Regions

_LEXICAL_SCALE = 10.0
_NEW_WORD_BIAS = -3.0  # words appended for fine-tuning start out rare


@dataclass(frozen=True)
class Condition:
    """The described region, in the form that each decoder step reads."""

    gates: Tensor  # (..., 4W) its contribution to the LSTM's gates
    lexical: tuple[Tensor, ...]  # each (..., words): a region's cosine with each output word

    def __getitem__(self, rows: Tensor | slice | int) -> Condition:
        return Condition(self.gates[rows], tuple(cosines[rows] for cosines in self.lexical))


class Decoder(nn.Module):
    def __init__(self, width: int, words: int, lexical: int, dropout: float) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        self.lstm = Lstm(width, width)
        self.output = nn.Linear(width, words)
        nn.init.constant_(self.output.bias, _NEW_WORD_BIAS)
        self.lexical_gate = nn.Linear(width, lexical) if lexical else None

    def step(
        self, word_gates: Tensor, condition: Condition, state: State | None
    ) -> tuple[Tensor, State]:
        """The next word's logits (..., words), given the previous word's gates (..., 4W)."""
        state = self.lstm.step(word_gates + condition.gates, state)
        logits = self.output(self.dropout(state[0]))
        if self.lexical_gate:
            # The lexical logits allow words that are rare in the training phrases.
            lexical_weights = _LEXICAL_SCALE * self.lexical_gate(state[0]).unsqueeze(-1)
            for weight, cosines in zip(lexical_weights.unbind(-2), condition.lexical, strict=True):
                logits = logits.addcmul(weight, cosines)
        return logits, state

    def forward(
        self, embedding: WordEmbedding, phrases: PhraseBatch, condition: Condition
    ) -> Tensor:
        """Logits (tokens, C, words) for each phrase read under its C conditions (P, C, ...)."""
        packing = phrases.packing
        # Each word follows the one before it, and the first follows END, the phrase's last.
        previous_steps = (packing.steps - 1) % phrases.lengths[packing.rows]
        previous = self.dropout(
            embedding(phrases).index_select(0, packing.token(packing.rows, previous_steps))
        )
        condition = condition[packing.order]
        state, logits = None, []
        for word_gates in self.lstm.input_gates(previous).split(packing.sizes):
            condition = condition[: len(word_gates)]
            step_logits, state = self.step(word_gates[:, None], condition, state)
            logits.append(step_logits)
        return torch.cat(logits)


def compute_lexical_logits(regions: Regions, embedding: WordEmbedding) -> Tensor:
    """(B, N, words) each region's cosine with each output word."""
    return F.linear(regions.object_view, embedding.output_vectors)


def compute_token_log_probs(logits: Tensor, phrases: PhraseBatch) -> Tensor:
    """(tokens, C, words) -> (P, T, C) log-probability of each true word; zero at padding."""
    target_ids = phrases.packing.pack(phrases.ids)[:, None, None]
    return phrases.packing.unpack(
        logits.log_softmax(-1).take_along_dim(target_ids, -1)[..., 0].float()
    )


def compute_mean_log_prob(log_probs: Tensor, phrases: PhraseBatch) -> Tensor:
    """(P, T, C) -> (P, C): the papers' length-normalised score, END included."""
    return log_probs.sum(1) / phrases.lengths[:, None]
