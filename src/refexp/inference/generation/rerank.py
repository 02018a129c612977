"""Yu et al.'s Eq. 7: joint selection of one phrase for each object of an image."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

P = TypeVar("P", bound=Hashable)


def assign_phrases[P: Hashable](
    costs: Sequence[Mapping[P, float]], *, duplicate_penalty: float
) -> list[P]:
    """Minimize the total of `costs`, plus `duplicate_penalty` per ordered pair of equal phrases.

    The k-th object to use a phrase adds 2 * duplicate_penalty * k, so one column per phrase and
    possible user makes this exactly a linear assignment.
    """
    # Imported lazily, so that `find` does not pay for importing SciPy.
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    if not costs:
        return []
    phrase_counts = Counter(phrase for object_costs in costs for phrase in object_costs)
    columns = [(phrase, k) for phrase, count in phrase_counts.items() for k in range(count)]
    first_column = {phrase: column for column, (phrase, k) in enumerate(columns) if k == 0}
    rows, phrases = zip(
        *((row, p) for row, object_costs in enumerate(costs) for p in object_costs), strict=True
    )
    # The solver treats zero as "no edge", so shift all costs to at least 1.
    values = np.array([cost for object_costs in costs for cost in object_costs.values()])
    values += 1 - values.min()
    copies = np.array([phrase_counts[phrase] for phrase in phrases])
    k = np.arange(copies.sum()) - np.repeat(copies.cumsum() - copies, copies)
    coordinates = (
        np.repeat(rows, copies),
        np.repeat([first_column[phrase] for phrase in phrases], copies) + k,
    )
    edges = csr_array((np.repeat(values, copies) + 2 * duplicate_penalty * k, coordinates))
    _, assigned_columns = min_weight_full_bipartite_matching(edges)
    return [columns[column][0] for column in assigned_columns]
