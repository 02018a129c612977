"""Selects, for each box, a phrase that is true of it and that grounds to it alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from refexp.inference.context import SceneContext
from refexp.inference.generation.naming import BoxName, predict_box_names
from refexp.inference.generation.rerank import assign_phrases
from refexp.inference.generation.speaker_decoding import propose_sentences
from refexp.inference.generation.tree_proposals import TreeProposer
from refexp.language.en.nouns import PERSON_PARTS_AND_CLOTHING
from refexp.language.en.rendering import POSITION_WORDS, add_articles, is_person, render_phrase
from refexp.modeling.composer.graph_builder import split_batches
from refexp.modeling.features.colors import BASIC_COLOR_BY_WORD
from refexp.results import Style
from refexp.structures.parse_tree import Entity

_SPEAKER_PHRASES_PER_BOX = 2  # the best with a correct noun


class PhraseCandidate(NamedTuple):
    target: int
    text: str
    tree: Entity
    cost: float
    from_speaker: bool


class VerifiedPhrase(NamedTuple):
    text: str
    is_true: bool  # the noun, modifiers, relations and selector probably all hold


def generate_verified_phrases(
    context: SceneContext,
    targets: Sequence[int],
    distractors: Sequence[int],
    style: Style,
    *,
    reranked: bool,
    among: Sequence[int] | None = None,
) -> list[VerifiedPhrase]:
    """Generate a phrase for each of `targets`. `distractors` also serve as landmarks."""
    names = predict_box_names(context, sorted({*targets, *distractors}))
    proposer = TreeProposer(context, names)
    options = list(_propose_speaker_phrases(context, names, targets, style, reranked))
    covered = {option.target for option in options}
    for index in targets:
        for tree in (
            proposer.propose_trees(index, style) if reranked or index not in covered else ()
        ):
            text = render_phrase(tree, full=style == "full")
            cost = context.decoding.rule_cost[style] + context.decoding.word_cost[style] * len(
                text.split()
            )
            options.append(PhraseCandidate(index, text, tree, cost, False))

    decoding = context.decoding
    costs: dict[int, dict[str, float]] = {index: {} for index in targets}
    is_true_by_phrase = {}
    for option, (match_prob, choice_prob) in zip(
        options, _score_candidates(context, options, among), strict=True
    ):
        index, name = option.target, names[option.target]
        is_true = match_prob >= (
            decoding.spoken_true_from if option.from_speaker else decoding.true_from
        )
        is_true &= proposer.is_selector_true(option.tree, index)
        cost = option.cost + decoding.false_phrase_cost * (not is_true)
        cost -= decoding.truth_reward * match_prob + choice_prob
        if cost < costs[index].get(option.text, cost + 1):
            costs[index][option.text] = cost
            is_true_by_phrase[index, option.text] = (
                is_true and name.probability >= decoding.true_name_from
            )
    # The penalty is low, to prefer a shared true phrase to a distinct false one.
    texts = assign_phrases(list(costs.values()), duplicate_penalty=decoding.shared_phrase_cost)
    return [
        VerifiedPhrase(text, is_true_by_phrase[index, text])
        for index, text in zip(costs, texts, strict=True)
    ]


def _propose_speaker_phrases(
    context: SceneContext,
    names: Mapping[int, BoxName],
    targets: Sequence[int],
    style: Style,
    reranked: bool,
) -> Iterator[PhraseCandidate]:
    """Yield speaker phrases for the `targets` whose noun is in the speaker's training domain."""
    in_domain_nouns = context.networks.in_domain_nouns
    speaker_targets = [index for index in targets if names[index].noun in in_domain_nouns]
    if not speaker_targets:
        return
    ensemble = context.ensemble.include_indexes(speaker_targets)
    positions = [ensemble.position[index] for index in speaker_targets]
    beams = propose_sentences(ensemble.ensemble, positions, style, reranked=reranked)
    if style == "full" and reranked:  # long phrases are rare in the training data
        appearance_beams = propose_sentences(
            ensemble.ensemble, positions, "appearance", reranked=True
        )
        beams = [
            other | beam_costs for beam_costs, other in zip(beams, appearance_beams, strict=True)
        ]
    for index, beam in zip(speaker_targets, beams, strict=True):
        has_label = index < len(context.labels) and bool(context.labels[index])
        ranked = (
            _validate_noun(words, names[index], has_label, style)
            for words in sorted(beam, key=beam.__getitem__)
        )
        texts = list(dict.fromkeys(filter(None, ranked)))[:_SPEAKER_PHRASES_PER_BOX]
        texts = [add_articles(text) if style == "full" else text for text in texts]
        for rank, (text, parse) in enumerate(
            zip(texts, map(context.parse_phrase, texts), strict=True)
        ):
            # Use the predicted noun, since the frozen networks score words such as "guy" poorly.
            tree = replace(parse.target, noun=names[index].noun, count=1)
            yield PhraseCandidate(
                index,
                text,
                tree,
                context.decoding.speaker_rank_cost * rank
                + context.decoding.word_cost[style] * len(text.split()) * (style == "full"),
                True,
            )


def _validate_noun(
    words: Sequence[str], name: BoxName, has_label: bool, style: Style
) -> str | None:
    """Return the phrase if its noun matches `name` and no color modifies a person noun."""
    names_person = is_person(name.noun)
    if style == "appearance" and not POSITION_WORDS.isdisjoint(words):
        return None
    for start, word in enumerate(words):
        for end in (start + 2, start + 1):
            noun = " ".join(words[start:end])
            if (names_person and is_person(noun) and noun == word) or name.nouns.get(
                noun, 0
            ) >= name.probability / 2:
                if names_person and start and words[start - 1] in BASIC_COLOR_BY_WORD:
                    return None
                return " ".join([*words[:start], name.noun if has_label else noun, *words[end:]])
    # In RefCOCO "blue shirt" refers to a person, so prepend the person noun.
    if (
        names_person
        and words[-1] in PERSON_PARTS_AND_CLOTHING
        and words[0] in BASIC_COLOR_BY_WORD
        and len(words) == 2
    ):
        return f"{name.noun} in {' '.join(words)}"
    return None


def _score_candidates(
    context: SceneContext, options: Sequence[PhraseCandidate], among: Sequence[int] | None
) -> Iterator[tuple[float, float]]:
    """Yield each option's probabilities that its details hold and that it selects its target."""
    trees = list(dict.fromkeys(option.tree for option in options))
    scores = {}
    for batch in split_batches(trees, context.candidate_features, context.decoding.shortlist):
        graph, _ = context.build_graph(batch, among)
        output = context.run_composer(graph)
        shortlists = graph.shortlists[graph.roots].where(graph.valid_mask[graph.roots], -1)
        columns = (
            shortlists,
            (output.modifier_log_probs + output.relation_log_probs).exp(),
            output.choice.exp(),
        )
        for tree, *rows in zip(batch, *(column.tolist() for column in columns), strict=True):
            scores[tree] = {
                index: (match_prob, choice_prob)
                for index, match_prob, choice_prob in zip(*rows, strict=True)
            }
    for option in options:
        is_bare = not (option.tree.modifiers or option.tree.relations)
        yield scores[option.tree].get(option.target, (float(is_bare), 0.0))
