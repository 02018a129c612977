"""Choosing a model's words and categories, and embedding each word once."""

from collections import Counter
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.config.vision import Pretrained, VocabularyConfig
from refexp.data.synthetic.category_phrases import TEMPLATE_WORDS, normalize_category
from refexp.devices import select_device
from refexp.errors import InputError
from refexp.modeling.backbones.siglip_text import load_text_tower
from refexp.modeling.pretrained import pin_checksum
from refexp.modeling.text.vocabulary import OTHER_CATEGORY, SPECIAL_WORDS, Vocabulary
from refexp.records import Record
from refexp.text import tokenize
from refexp.training.word_lists import INSULTS, OBJECT_NOUNS

_USES_WITHOUT_PHOTOGRAPH = 5  # rarer words there are mostly typing mistakes
_DEFAULT_MIN_COUNT = 3
_FEW_PHRASES = 2_000  # with fewer, min_count defaults to 1


def fit_vocabulary(
    config: VocabularyConfig, train: Sequence[Record], parent: Vocabulary | None
) -> Vocabulary:
    """Build the vocabulary of `train`, appended to that of `parent` if there is one."""
    if parent and parent.aligned != bool(config.text_tower):
        raise InputError(
            "vocabulary.text_tower differs from the starting model's; set start.model to scratch"
        )
    tower = parent.text_tower if parent else config.text_tower
    tower = tower and pin_checksum(tower)
    categories = {normalize_category(region.category) for r in train for region in r.regions} - {""}
    category_words = {word for category in categories for word in category.split()}
    output_words, input_words = _select_words(train, config.min_count)
    output_words |= {*TEMPLATE_WORDS, *category_words, *(OBJECT_NOUNS if tower else ())}

    # A user's own categories, such as "butt hinge", are not insults.
    banned = {*INSULTS} - category_words
    banned |= {*tokenize(" ".join(config.never_say)), *(parent.banned_words if parent else ())}
    banned -= set(tokenize(" ".join(config.may_say)))
    all_output_words = _append_new_words(
        parent.output_words if parent else list(SPECIAL_WORDS), output_words - banned
    )
    stored_words = output_words | input_words | categories if tower else output_words
    words = _append_new_words(parent.words if parent else [], stored_words)
    vectors, center = _embed_words(words, tower, parent)
    return Vocabulary(
        words=words,
        output_words=all_output_words,
        categories=_append_new_words(parent.categories if parent else [OTHER_CATEGORY], categories),
        banned_words=sorted(banned.intersection(all_output_words)),
        text_tower=tower,
        vectors=vectors,
        center=center,
    )


def _select_words(train: Sequence[Record], min_count: int | None) -> tuple[set[str], set[str]]:
    """Return the words frequent enough for the speaker, and those to store a vector for."""
    uses: Counter[str] = Counter()
    uses_without_photograph: Counter[str] = Counter()
    in_captions: Counter[str] = Counter()
    for record in train:
        in_captions.update(word for caption in record.captions for word in tokenize(caption))
        for phrase in record.phrases:
            (uses if record.image else uses_without_photograph).update(tokenize(phrase.text))
    if min_count is None:
        is_small = sum(len(record.phrases) for record in train) < _FEW_PHRASES
        min_count = 1 if is_small else _DEFAULT_MIN_COUNT
    common = {
        w for w, count in uses_without_photograph.items() if count >= _USES_WITHOUT_PHOTOGRAPH
    }
    common |= {word for word, count in in_captions.items() if count > 1}
    return {word for word, count in uses.items() if count >= min_count}, common.union(uses)


def _embed_words(
    words: list[str], tower: Pretrained | None, parent: Vocabulary | None
) -> tuple[Tensor, Tensor]:
    """Centred unit vectors (words, D), and their centre (D,). The parent's words come first."""
    if not tower:
        return torch.zeros(len(words), 0), torch.zeros(0)
    if not parent:
        raw = load_text_tower(tower, select_device())(words)
        return F.normalize(raw - raw.mean(0), dim=-1), raw.mean(0)
    vectors = [parent.vectors.float()]
    if new := words[len(parent.words) :]:
        vectors.append(parent.normalize_vectors(load_text_tower(tower, select_device())(new)))
    return torch.cat(vectors), parent.center


def _append_new_words(old: list[str], stored_words: set[str]) -> list[str]:
    return old + sorted(stored_words.difference(old))
