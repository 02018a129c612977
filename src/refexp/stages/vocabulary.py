"""The `vocabulary` stage: choose the words and categories, and embed each word once."""

from pathlib import Path

from refexp.config.vision import VocabularyConfig
from refexp.data.dataset import open_dataset
from refexp.data.synthetic.phrases import add_generated_phrases, has_phrases
from refexp.files import write_json
from refexp.modeling.text.vocabulary import Vocabulary
from refexp.stages.start import get_parent_directory
from refexp.training.vocabulary import fit_vocabulary


def build_vocabulary(
    config: VocabularyConfig, *, dataset: Path, start: Path, output_directory: Path
) -> None:
    parent = Vocabulary.open(directory) if (directory := get_parent_directory(start)) else None
    data = open_dataset(dataset) if parent else add_generated_phrases(open_dataset(dataset))
    # Without phrases the listener is kept, and rows for new categories would be untrained noise.
    train = data.split("train") if has_phrases(data) else []
    vocabulary = fit_vocabulary(config, train, parent)
    vocabulary.save(output_directory)
    lists = {
        "words": vocabulary.words,
        "spoken": vocabulary.output_words,
        "kinds": vocabulary.categories,
    }
    write_json(
        output_directory / "metrics.json", {name: len(values) for name, values in lists.items()}
    )
