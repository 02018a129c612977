"""Generated phrases for the referred objects, scored against the reference phrases."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from random import Random
from typing import TYPE_CHECKING, Any

from refexp.evaluation.statistics import Bootstrap
from refexp.inference.scene import Scene
from refexp.records import Record
from refexp.results import STYLES

if TYPE_CHECKING:
    from refexp.evaluation.caption_metrics import TextScorer


@dataclass(slots=True)
class Generation:
    """One object's generated phrase and one dataset's references for it."""

    record: Record
    target: int
    dataset: str
    reranked: bool
    text: str
    unambiguous: bool
    references: list[str]
    model_labelled: bool = False  # true if any reference is model-labelled
    cider_d: float | None = None  # set by `compute_generation_scores`; depends on the corpus


def generate_phrases(scene: Scene, record: Record, styles: Mapping[str, int]) -> list[Generation]:
    """Each dataset's objects are described in the style of its own phrases."""
    references = defaultdict(list)
    for phrase in record.phrases:
        if phrase.target is not None:
            references[phrase.target, phrase.source].append(phrase)
    generations = []
    for reranked, style in product((False, True), range(len(STYLES))):
        style_references = {
            key: phrases for key, phrases in references.items() if styles.get(key[1], 0) == style
        }
        targets = sorted({target for target, _ in style_references})
        described = scene.describe(targets, rerank=reranked, style=STYLES[style])
        descriptions = {
            d.index: (d.text, d.unambiguous) for d in described
        }  # empty for a blank image
        generations += [
            Generation(
                record,
                target,
                dataset,
                reranked,
                *descriptions.get(target, ("", False)),
                references=[phrase.text for phrase in phrases],
                model_labelled=any(phrase.model_labelled for phrase in phrases),
            )
            for (target, dataset), phrases in style_references.items()
        ]
    return generations


def compute_generation_scores(
    generations: Sequence[Generation], scorer: TextScorer, bootstrap: Bootstrap
) -> dict[str, Any]:
    """Compute the metrics of one dataset and one decoding method."""
    text_counts = Counter((row.record.id, row.text) for row in generations)
    # A held-out reference and the generated phrase are scored against the other references.
    rng, model_pairs, human_pairs = Random(bootstrap.seed), [], []
    for row in generations:
        if len(row.references) > 1:
            held_out, *other_references = rng.sample(row.references, len(row.references))
            model_pairs.append((row.text, other_references))
            human_pairs.append((held_out, other_references))
    pairs = [(row.text, row.references) for row in generations]
    for row, cider in zip(generations, scorer.compute_ciders(pairs), strict=False):
        row.cider_d = cider
    return {
        "objects": len(generations),
        "model_labelled": sum(row.model_labelled for row in generations),
        **scorer.compute_scores(pairs),
        "duplicates": bootstrap.estimate_mean(
            (w.record.id, text_counts[w.record.id, w.text] > 1) for w in generations
        ),
        "unambiguous": bootstrap.estimate_mean(
            (row.record.id, row.unambiguous) for row in generations
        ),
        "held_out": {
            "objects": len(model_pairs),
            "model_cider_d": scorer.compute_mean_cider(model_pairs),
            "human_cider_d": scorer.compute_mean_cider(human_pairs),
        },
    }
