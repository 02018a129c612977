"""Detection by class name: the composer's plural of each, with one label for each object."""

from collections.abc import Iterable

import torch

from refexp.data.synthetic.category_phrases import normalize_category
from refexp.errors import InputError
from refexp.inference.composer_grounder import ComposerGrounder
from refexp.language.en.inflection import singularize
from refexp.results import Detection
from refexp.structures.parse_tree import ALL, Entity
from refexp.text import check_phrases


def detect_classes(
    grounder: ComposerGrounder, classes: Iterable[str] | None, threshold: float
) -> list[Detection]:
    context = grounder.context
    if classes is None and not context.networks.custom_classes:
        raise InputError("classes is required, because this model has no classes of its own")
    if isinstance(classes, str):
        raise InputError(f"classes must be a list of names, such as [{classes!r}]")
    labels = list(context.networks.custom_classes) if classes is None else check_phrases(classes)
    nouns = [singularize(normalize_category(label)) for label in labels]
    if "" in nouns:
        raise InputError(f"the class {labels[nouns.index('')]!r} has no letter or digit")
    context.check_new_words(nouns)
    if not (labels and context.box_count) or context.ensemble.blank:
        return []
    compositions = grounder.first_pass.compose_trees([Entity(noun, count=ALL) for noun in nouns])
    class_scores = torch.stack(
        [item.member_probs * torch.tensor(item.presence_logit).sigmoid() for item in compositions]
    )  # (classes, N)
    scores, class_indexes = (values.tolist() for values in class_scores.max(0))
    order = sorted(range(len(scores)), key=lambda index: -scores[index])
    ranking = {index: scores[index] for index in order if scores[index] >= max(threshold, 1e-9)}
    # A box inside another stays: it may be a cup on a table.
    postprocessor = context.ensemble.postprocessor
    return [
        Detection(index, list(context.get_box(index)), labels[class_indexes[index]], scores[index])
        for index in postprocessor.select_objects(ranking, 0, merge_nested=False)
    ]
