"""The parser: a small pretrained text encoder that tags each word and points it at its entity."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from refexp.config.base import BaseConfig
from refexp.config.vision import Pretrained
from refexp.errors import InputError
from refexp.language.decoding import TagScores
from refexp.language.registry import LANGUAGES
from refexp.language.tagging import TRAITS, Role
from refexp.language.tokenization import Shape, Word
from refexp.modeling.base import Network
from refexp.modeling.layers.pretrained_weights import Checkpoint
from refexp.modeling.parser.bert import Embeddings, Layer
from refexp.modeling.parser.word_pieces import TokenBatch, WordPieceTokenizer
from refexp.modeling.pretrained import TOKENIZER, WEIGHTS, locate_model
from refexp.structures.parse_tree import Parse

_WORD_LABEL_SIZES = {"role": len(Role), "inflected": 2, "elided": 2}
LABEL_SIZES = _WORD_LABEL_SIZES | {name: len(values) for name, values in TRAITS.items()}
_WORD_LABEL_COUNT = sum(_WORD_LABEL_SIZES.values())
_HEAD_GAIN = 3  # scales the heads' logits, so that they learn faster than the pretrained encoder
_POINTER_WIDTH = 64


class ParserOutput(NamedTuple):
    labels: dict[str, Tensor]  # logits (B, P, values) for each key of `LABEL_SIZES`
    owners: Tensor  # (B, P, P)
    english_logits: Tensor  # (B,)
    in_domain_logits: Tensor  # (B,)


class ParserNetworkConfig(BaseConfig):
    encoder: Pretrained
    layers: int
    language: str = "en"  # a key of `LANGUAGES`


class Parser(Network[ParserNetworkConfig]):
    file = "parser.safetensors"
    config_type = ParserNetworkConfig
    unsaved_prefixes = ("embeddings.",)

    def __init__(self, config: ParserNetworkConfig) -> None:
        """Initialize from the first `config.layers` layers of a BERT, with frozen embeddings."""
        super().__init__(config)
        self.language = LANGUAGES[config.language]
        directory = locate_model(config.encoder, (*WEIGHTS, TOKENIZER))
        self.tokenizer = WordPieceTokenizer(directory / TOKENIZER)
        bert = Checkpoint.open(directory, torch.device("cpu"))
        pretrained_layers = bert.list_layers("encoder.layer")
        if not 1 <= config.layers <= len(pretrained_layers):
            raise InputError(
                f"the parser cannot have {config.layers} layers: "
                f"{config.encoder.name} has {len(pretrained_layers)}"
            )
        width, label_count = bert.config["hidden_size"], sum(LABEL_SIZES.values())
        self.embeddings = Embeddings(bert.with_prefix("embeddings"))
        self.shape_embeddings = nn.Parameter(torch.zeros(len(Shape), width))
        self.layers = nn.ModuleList(map(Layer, pretrained_layers[: config.layers]))
        self.label_head = nn.Linear(width, label_count)
        self.vote_head = nn.Linear(width, label_count - _WORD_LABEL_COUNT)
        self.pointer_head = nn.Linear(width, 2 * _POINTER_WIDTH)
        self.english_head = nn.Linear(width, 1)
        self.domain_head = nn.Sequential(nn.Linear(2 * width, 64), nn.GELU(), nn.Linear(64, 1))
        nn.init.zeros_(self.vote_head.weight)
        nn.init.zeros_(self.vote_head.bias)
        self.eval()

    def forward(self, tokens: TokenBatch) -> ParserOutput:
        ids, attention_mask, shapes, starts = tokens
        # Lookups are matrix products, because the deterministic gradient of a gather is slow.
        shape_states = functional.one_hot(shapes, len(Shape)).float() @ self.shape_embeddings
        states = [self.embeddings(ids) + _HEAD_GAIN * shape_states]  # each (B, T, W)
        for layer in self.layers:
            states.append(layer(states[-1], attention_mask))
        words = functional.one_hot(starts, ids.shape[1]).float() @ states[-1]  # (B, P, W)
        queries, keys = self.pointer_head(words).chunk(2, -1)  # each (B, P, 64)
        padding = (starts == 0) & (torch.arange(starts.shape[1], device=ids.device) > 0)  # (B, P)
        owners = (queries @ keys.mT).float() * _HEAD_GAIN / _POINTER_WIDTH**0.5  # (B, P, P)
        owners = owners.masked_fill(padding[:, None], -1e4)
        # Each word votes on the traits of the entity that it points at, as "left" or "under" do.
        links = owners.detach().softmax(-1) * ~padding[..., None]  # (B, P, P)
        votes = functional.pad(links.mT @ self.vote_head(words), (_WORD_LABEL_COUNT, 0))
        labels = _HEAD_GAIN * (self.label_head(words) + votes).float()
        weights = (attention_mask / attention_mask.sum(1, keepdim=True))[..., None]  # (B, T, 1)
        early, late = ((states[index] * weights).sum(1) for index in (1, -1))  # each (B, W)
        # Detached, because an encoder that separated the dataset's phrases from the grammar's
        # would no longer parse them alike.
        in_domain_logits = self.domain_head(torch.cat([early, late], -1).detach())
        return ParserOutput(
            dict(zip(LABEL_SIZES, labels.split(list(LABEL_SIZES.values()), -1), strict=True)),
            owners,
            self.english_head(late)[:, 0].float(),
            in_domain_logits[:, 0].float(),
        )

    @torch.no_grad()
    def enable_all_labels(self) -> None:
        """Make trainable the labels that a migration disabled with a large negative bias."""
        self.label_head.bias.clamp_(min=-1)

    def parse(self, phrases: Sequence[str]) -> list[Parse]:
        """Parse each phrase separately, so that rounding does not depend on the batch."""
        return [self.language.parse_phrase(phrase, self) for phrase in phrases]

    @torch.no_grad()
    def score_words(self, words: list[Word]) -> TagScores:
        arrays, device = self.tokenizer.encode_phrases([words]), self.shape_embeddings.device
        output = self(TokenBatch(*(torch.as_tensor(array, device=device) for array in arrays)))
        return TagScores(
            {name: v[0].log_softmax(-1).cpu().numpy() for name, v in output.labels.items()},
            output.owners[0].cpu().numpy(),
            output.english_logits.sigmoid().item(),
            output.in_domain_logits.sigmoid().item(),
        )

    def is_in_vocabulary(self, word: str) -> bool:
        return self.tokenizer.has_token(word)
