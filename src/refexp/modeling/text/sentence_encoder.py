"""Phrase encoding: the word embedding, the LSTM and the sentence encoder."""

import math

import torch
from torch import Tensor, nn

from refexp.modeling.base import register_constant
from refexp.modeling.text.phrase_batch import Packing, PhraseBatch
from refexp.modeling.text.vocabulary import UNKNOWN, Vocabulary

State = tuple[Tensor, Tensor]  # an LSTM's hidden and cell vectors
_WORD_DROPOUT = 0.1


class WordEmbedding(nn.Module):
    """A learned vector for each output word, plus a projection of any word's aligned vector."""

    output_vectors: Tensor

    def __init__(self, width: int, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.aligned = vocabulary.aligned
        self.learned = nn.Embedding(len(vocabulary.output_words), width)
        nn.init.normal_(self.learned.weight, std=0.1 if self.aligned else 0.5)
        # (words, D)
        register_constant(self, "output_vectors", vocabulary.lookup(vocabulary.output_words))
        if self.aligned:
            self.projection = nn.Linear(len(vocabulary.center), width, bias=False)

    def forward(self, phrases: PhraseBatch) -> Tensor:
        """(tokens, W) in the packing's order."""
        ids = phrases.packing.pack(phrases.ids)
        if self.training and self.aligned:
            # Word dropout: a new word has only its aligned vector, so that must be sufficient.
            is_dropped = (torch.rand(ids.shape, device=ids.device) < _WORD_DROPOUT) & (ids > 0)
            ids = ids.masked_fill(is_dropped, UNKNOWN)
        return self._embed(self.learned(ids), phrases.vectors)

    def table(self) -> Tensor:
        """Return the embedding of every output word (words, W)."""
        return self._embed(self.learned.weight, self.output_vectors)

    def _embed(self, learned: Tensor, vectors: Tensor) -> Tensor:
        if not self.aligned:
            return learned
        projected = math.sqrt(vectors.shape[-1]) * self.projection(vectors)
        return projected + learned.to(projected.dtype)


class Lstm(nn.Module):
    """An LSTM whose input gates are computed once by the caller and passed to `step`."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.input_gates = nn.Linear(inputs, 4 * width)
        self.recurrent_gates = nn.Linear(width, 4 * width, bias=False)

    def step(self, gates: Tensor, state: State | None) -> State:
        """Rows of `state` past those of `gates` belong to phrases that have ended."""
        if state is not None:
            gates = gates + self.recurrent_gates(state[0][: len(gates)])
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=-1)
        cell = input_gate.sigmoid() * candidate.tanh()
        if state is not None:
            cell = cell + forget_gate.sigmoid() * state[1][: len(gates)]
        return output_gate.sigmoid() * cell.tanh(), cell

    def forward(self, inputs: Tensor, packing: Packing) -> Tensor:
        """(tokens, I) -> (tokens, W)"""
        state, hidden = None, []
        for gates in self.input_gates(inputs).split(packing.sizes):
            state = self.step(gates, state)
            hidden.append(state[0])
        return torch.cat(hidden)


class SentenceEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.dropout = nn.Dropout(0.2)
        self.forward_lstm, self.backward_lstm = Lstm(width, width // 2), Lstm(width, width // 2)
        self.norm = nn.LayerNorm(width)

    def forward(self, words: Tensor, phrases: PhraseBatch) -> tuple[Tensor, Tensor]:
        """Each word in its context (P, T, W), and the phrase as a whole (P, W)."""
        packing, words = phrases.packing, self.dropout(words)
        last = phrases.lengths - 1
        length = phrases.lengths[packing.rows]
        # (tokens,)
        reversed_indexes = packing.token(packing.rows, (length - 1 - packing.steps) % length)
        forward_states = self.forward_lstm(words, packing)
        backward_states = self.backward_lstm(words.index_select(0, reversed_indexes), packing)
        ends = packing.token(torch.arange(len(last), device=last.device), last)  # (P,)
        summary = self.norm(torch.cat([forward_states[ends], backward_states[ends]], dim=-1))
        return packing.unpack(
            torch.cat([forward_states, backward_states.index_select(0, reversed_indexes)], dim=-1)
        ), summary
