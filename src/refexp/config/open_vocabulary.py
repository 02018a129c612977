"""Settings of the three stages that let a model find any noun."""

from pathlib import Path

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from refexp.config.training import HiddenSize, ScheduleConfig
from refexp.config.vision import MINILM, Pretrained


class ClassesConfig(ScheduleConfig):
    width: HiddenSize = 128
    epochs: PositiveFloat = 5
    min_steps: PositiveInt = 700
    batch_images: PositiveInt = 8
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.1
    # More object names: a text file with one object a line, and ";" between its synonyms.
    names: Path | None = None


class ParserConfig(ScheduleConfig):
    """Here `batch_images` counts generated phrases, since the parser takes no images."""

    retrain: bool = False  # if False, the starting model's parser or the starter's is kept
    warm_start: bool = False  # retrain from that parser's weights, ignoring `encoder` and `layers`
    encoder: Pretrained = Pretrained(name=MINILM)  # a BERT, saved without a task's head
    nouns: Path | None = None  # more nouns for the grammar, one a line
    layers: PositiveInt = 6
    max_words: PositiveInt = 48  # of a training phrase; one long phrase pads its whole batch
    steps: PositiveInt | None = 5000
    batch_images: PositiveInt = 320
    learning_rate: PositiveFloat = 3e-4
    weight_decay: NonNegativeFloat = 0.01


class ComposerConfig(ScheduleConfig):
    retrain: bool = False  # if False, it is trained only when there is no starting model
    width: HiddenSize = 32
    epochs: PositiveFloat = 8
    min_steps: PositiveInt = 300
    batch_images: PositiveInt = 6
    learning_rate: PositiveFloat = 6e-3
    weight_decay: NonNegativeFloat = 0.02
