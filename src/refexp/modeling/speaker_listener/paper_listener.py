"""Yu et al.'s listener, and the parts of it that their reward model also has."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from refexp.modeling.speaker_listener.listener import COSINE_SCALE, EncodedRegions, ListenerOutput
from refexp.modeling.text.phrase_batch import PhraseBatch
from refexp.modeling.text.sentence_encoder import Lstm

_PRESENCE_LOGIT = 10.0  # this listener does not model absence


class BatchNorm(nn.BatchNorm1d):
    """Batch normalization over every dimension but the last."""

    def forward(self, values: Tensor) -> Tensor:
        rows = values.flatten(0, -2)
        use_batch_statistics = self.training and len(rows) > 1  # one row has no variance
        statistics = self.running_mean, self.running_var
        return F.batch_norm(rows, *statistics, self.weight, self.bias, use_batch_statistics).view(
            values.shape
        )


def build_normalized_layer(input_size: int, output_size: int, dropout: float) -> nn.Sequential:
    layers = (
        nn.Linear(input_size, output_size),
        BatchNorm(output_size),
        nn.ReLU(),
        nn.Dropout(dropout),
    )
    return nn.Sequential(*layers)


class LastStateEncoder(nn.Module):
    """A phrase as the state of an LSTM after its last word."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dropout, self.lstm, self.norm = nn.Dropout(0.5), Lstm(width, width), BatchNorm(width)

    def forward(self, words: Tensor, phrases: PhraseBatch) -> tuple[Tensor, Tensor]:
        """The state after each word (P, T, W), and the phrase as a whole (P, W)."""
        states = phrases.packing.unpack(self.lstm(self.dropout(words), phrases.packing))
        last = (phrases.lengths - 2).clamp(min=0)  # END is not a word
        return states, self.norm(states.take_along_dim(last[:, None, None], 1)[:, 0])


class CosineListener(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.sentence = LastStateEncoder(width)
        self.region_head, self.phrase_head = (
            nn.Sequential(
                build_normalized_layer(width, width, 0.1), nn.Linear(width, width), BatchNorm(width)
            )
            for _ in range(2)
        )

    def embed(self, visual: Tensor) -> Tensor:
        """(B, N, W) e, a unit vector for each region."""
        return F.normalize(self.region_head(visual).float(), dim=-1)

    def forward(
        self, phrases: PhraseBatch, words: Tensor, encoded: EncodedRegions
    ) -> ListenerOutput:
        phrase = F.normalize(self.phrase_head(self.sentence(words, phrases)[1]).float(), dim=-1)
        cosines = phrases.by_phrase(
            phrases.by_image(phrase, len(encoded.region_embedding)) @ encoded.region_embedding.mT
        )
        padding = torch.where(encoded.regions.mask[phrases.image], 0, -torch.inf)  # (P, N)
        return ListenerOutput(COSINE_SCALE * cosines.float() + padding, _PRESENCE_LOGIT + padding)
