"""The speaker: p(phrase | region), conditioned also on the listener's region embedding."""

import torch
from torch import Tensor, nn

from refexp.devices import move_to_device
from refexp.modeling.architectures import ARCHITECTURES
from refexp.modeling.base import NetworkConfig
from refexp.modeling.speaker_listener.listener import EncodedRegions
from refexp.modeling.text.decoder import Condition, Decoder, compute_lexical_logits
from refexp.modeling.text.phrase_batch import Packing, PhraseBatch
from refexp.modeling.text.sentence_encoder import WordEmbedding
from refexp.modeling.text.vocabulary import END, Vocabulary
from refexp.results import STYLES

_LISTENER_SCALE = 20.0


class Speaker(nn.Module):
    def __init__(self, config: NetworkConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        width, self.listener_scale = config.width, _LISTENER_SCALE * config.uses_listener_embedding
        architecture = ARCHITECTURES[config.architecture]
        self.visual_dropout = nn.Dropout(architecture.speaker_visual_dropout)
        self.dropout = nn.Dropout(0.25)
        self.region_gates = nn.Linear(2 * width, 4 * width, bias=False)
        self.style_gates = nn.Parameter(torch.zeros(len(STYLES), 4 * width))
        self.decoder = Decoder(
            width,
            len(vocabulary.output_words),
            int(vocabulary.aligned),
            architecture.decoder_dropout,
        )

    def build_condition(self, encoded: EncodedRegions, embedding: WordEmbedding) -> Condition:
        """(B, N, ...) from [v; 20 e], where e is the listener's embedding of the region."""
        regions, _, visual, region_embedding = encoded
        halves = [self.visual_dropout(visual), self.dropout(self.listener_scale * region_embedding)]
        gates = self.region_gates(torch.cat(halves, dim=-1))
        return Condition(
            gates, (compute_lexical_logits(regions, embedding),) if embedding.aligned else ()
        )

    def apply_style(self, condition: Condition, style: Tensor | int) -> Condition:
        # Scaled up to raise the effective learning rate of these few parameters under Adam.
        return Condition(condition.gates + 5 * self.style_gates[style], condition.lexical)

    def sample(
        self, condition: Condition, embedding: WordEmbedding, image: Tensor, max_words: int
    ) -> tuple[PhraseBatch, Tensor]:
        """One phrase for each of P conditions, with its words' log-probabilities (P, T).

        END is forced after `max_words`; not being a choice, it has log-probability 0.
        """
        table = embedding.table()
        word = torch.full_like(image, END)
        running = torch.ones_like(image, dtype=torch.bool)
        state, words, log_probs = None, [], []
        for _ in range(max_words):
            previous = self.decoder.dropout(table.index_select(0, word))
            word_gates = self.decoder.lstm.input_gates(previous)
            logits, state = self.decoder.step(word_gates, condition, state)
            word_log_probs = logits.float().log_softmax(-1)
            cumulative = word_log_probs.detach().exp().cumsum(-1)  # far quicker than `multinomial`
            threshold = torch.rand_like(cumulative[:, -1:]) * cumulative[:, -1:]
            word = torch.searchsorted(cumulative, threshold)[:, 0] * running
            log_probs.append(word_log_probs.take_along_dim(word[:, None], 1)[:, 0] * running)
            words.append(word)
            running = running & (word != END)
        ids = torch.stack([*words, torch.full_like(word, END)], dim=1)
        # Packed at full length, which avoids a device synchronization to read the lengths.
        packing = move_to_device(Packing([max_words + 1] * len(ids)), ids.device)
        phrases = PhraseBatch(
            ids=ids,
            vectors=embedding.output_vectors[packing.pack(ids)],
            lengths=(ids != END).sum(1) + 1,
            image=image,
            slot=torch.arange(len(ids), device=ids.device),
            slots=len(ids),
            style=torch.zeros_like(image),
            packing=packing,
        )
        return phrases, torch.stack([*log_probs, torch.zeros_like(log_probs[0])], dim=1)
