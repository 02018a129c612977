"""Builds the `Graph` of parse trees over one image's candidates."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from refexp.modeling.composer import evidence
from refexp.modeling.composer.candidate_features import CandidateFeatures
from refexp.modeling.composer.config import ComposerNetworkConfig
from refexp.modeling.composer.graph import MAX_PAIRS, Graph, GraphRows, select_rows
from refexp.modeling.composer.label_priors import LabelPriors, NounPriors, compute_color_priors
from refexp.modeling.composer.tree_flattener import TreeFlattener
from refexp.modeling.text.embeddings import TextEmbedder
from refexp.structures.parse_tree import Entity

_EXCLUDED_PENALTY = 100.0  # sorts the candidates that labels exclude after all others


def split_batches(
    trees: Sequence[Entity], pool: CandidateFeatures, shortlist: int
) -> Iterator[list[Entity]]:
    """Yield consecutive batches of `trees` whose graphs have a bounded number of pairs."""
    max_entities = 4 * MAX_PAIRS // max(shortlist, int(pool.given.sum()), 1) ** 2
    batch: list[Entity] = []
    entity_count = 0
    for tree in trees:
        size = sum(1 for _ in tree.walk())
        if batch and entity_count + size > max_entities:
            yield batch
            batch, entity_count = [], 0
        batch.append(tree)
        entity_count += size
    if batch:
        yield batch


def build_graph(
    lexicon: TextEmbedder,
    pool: CandidateFeatures,
    priors: LabelPriors,
    trees: Sequence[Entity],
    *,
    allowed: Tensor,
    size: tuple[int, int],
    shortlist: int,
    config: ComposerNetworkConfig,
    can_grow: bool = True,
) -> tuple[Graph, GraphRows]:
    """Return the graph of `trees` in an image of `size`, and the meaning of its rows.

    `allowed` (N,) marks the candidates that may be a target; any may be a landmark. Each entity
    keeps its best `shortlist` candidates and, if `can_grow`, every given box that may match.
    """
    flattener = TreeFlattener(lexicon.rows, priors.has_label)
    for tree in trees:
        flattener.add_phrase(tree)
    entities, device = flattener.entities, allowed.device
    nouns = sorted({entity.noun for entity in entities})
    noun_rows = torch.tensor([nouns.index(entity.noun) for entity in entities], device=device)
    noun_priors = priors.compute_priors(pool, nouns, config.labels)
    features, scores = evidence.compute_noun_features(
        lexicon, pool, nouns, noun_priors.logits, config
    )
    entity_priors, scores = select_rows(noun_priors, noun_rows), scores[noun_rows]
    is_labeled = priors.get_labeled_mask(pool)

    ranking, sizes = _rank_candidates(
        flattener, scores, entity_priors, allowed, pool.given, is_labeled, shortlist, config
    )
    width = max(shortlist, int(sizes.max())) if can_grow else shortlist
    ranking, shortlists = F.pad(ranking, (0, width), value=-torch.inf).sort(
        descending=True, stable=True
    )
    is_truncated = ranking.isfinite().sum(1) > sizes.clamp(max=width)
    positions = torch.arange(width, device=device)
    valid_mask = ranking[:, :width].isfinite() & (positions < sizes[:, None])
    shortlists = shortlists[:, :width] * valid_mask

    def gather_shortlists(values: Tensor) -> Tensor:
        return values.gather(1, shortlists) * valid_mask

    label_probs = gather_shortlists(entity_priors.probs)
    owners = [check.entity_row for check in flattener.checks]
    checks = features.new_zeros(0, width, evidence.MODIFIER_FEATURE_DIM)
    if owners:
        pairs = [(c.text.lower(), entities[c.entity_row].noun) for c in flattener.checks]
        logits = gather_shortlists(scores).masked_fill(~valid_mask, -torch.inf)[owners] / 2
        weights = logits.softmax(1).nan_to_num()
        checks = evidence.compute_modifier_features(
            lexicon, pool, pairs, shortlists[owners], weights, config.features
        )
    attributes = [check.text if check.kind == "attribute" else "" for check in flattener.checks]
    is_decided, has_color = (
        mask.gather(1, shortlists[owners])
        for mask in compute_color_priors(pool, attributes, config.labels)
    )
    graph = Graph(
        roots=torch.tensor(flattener.roots, device=device),
        shortlists=shortlists,
        valid_mask=valid_mask,
        is_truncated=is_truncated,
        boxes=pool.boxes[shortlists],
        shapes=(pool.boxes.new_tensor(size) / max(size)).expand(len(entities), 2),
        nouns=features[noun_rows[:, None], shortlists],
        similarity=evidence.compute_similarity(pool, shortlists),
        is_labeled=is_labeled[shortlists] & valid_mask,
        label_weights=gather_shortlists(entity_priors.weights),
        label_probs=label_probs,
        label_conflicts=gather_shortlists(entity_priors.conflicts),
        rank_mask=_build_rank_masks([entity.ranks for entity in entities], width, device),
        checks=checks,
        color_weights=(is_decided & (label_probs[owners] > 0)).float(),
        color_probs=has_color.float(),
        line_mask=_build_rank_masks([g.ranks for g in flattener.grid_lines], width, device),
        **flattener.build_tables(device),  # type: ignore[arg-type]
    )
    return graph, GraphRows(entities, flattener.checks)


def _rank_candidates(
    flattener: TreeFlattener,
    scores: Tensor,
    priors: NounPriors,
    allowed: Tensor,
    given: Tensor,
    is_labeled: Tensor,
    shortlist: int,
    config: ComposerNetworkConfig,
) -> tuple[Tensor, Tensor]:
    """Return each entity's sort keys (E, N), -inf where not allowed, and shortlist size (E,)."""
    owners = allowed.new_tensor(flattener.shortlist_owners, dtype=torch.long)
    is_allowed = allowed | ~torch.isin(owners, owners.new_tensor(flattener.roots))[:, None]
    is_free = is_allowed & (priors.weights == 0)
    best = scores.masked_fill(~is_free, -torch.inf).amax(1, keepdim=True)
    is_plural = allowed.new_tensor([entity.count != 1 for entity in flattener.entities])
    may_match = is_plural[:, None] | (scores > best - config.shortlist_margin)
    is_required = (priors.probs > 0) | (given & is_free & may_match)
    is_excluded = (priors.weights > 0) & (priors.probs == 0)
    # Boxes with other labels may be cells of the same grid.
    has_grid = allowed.new_tensor([bool(e.row or e.column) for e in flattener.entities])
    is_required = is_allowed & (is_required | (has_grid[:, None] & is_labeled))
    keys = scores - scores.amax(1, keepdim=True)
    keys = keys + _EXCLUDED_PENALTY * (2.0 * is_required - is_excluded.float())

    def merge_shared(values: Tensor) -> Tensor:
        """Take the maximum over the entities that share a shortlist."""
        return values.scatter_reduce(0, owners[:, None].expand_as(values), values, "amax")[owners]

    pairs = set(zip(flattener.shortlist_owners, (e.noun for e in flattener.entities), strict=True))
    noun_counts = owners.new_tensor([owner for owner, _ in pairs]).bincount()[owners]
    sizes = (shortlist * noun_counts).clamp(max=max(shortlist, len(allowed)))
    sizes = sizes.maximum(merge_shared(is_required.long()).sum(1))
    return merge_shared(keys).masked_fill(~is_allowed, -torch.inf), sizes


def _build_rank_masks(
    ranks: Sequence[range | tuple[int, ...]], width: int, device: torch.device
) -> Tensor:
    """Return a mask (len(ranks), width) of the 1-based positions in each of `ranks`."""
    masks = [[position in row for position in range(1, width + 1)] for row in ranks]
    return torch.tensor(masks, dtype=torch.bool, device=device).view(-1, width)
