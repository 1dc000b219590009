"""The order in which doubtful rows remove the most errors."""

from collections.abc import Iterator

import numpy as np
from sklearn.neighbors import NearestNeighbors

from ..._labels import NO_LABEL
from ..._utils.algebra import squared_norms
from ..._utils.typing import FloatArray, IntArray
from ..state import State

# Only this many of the most doubtful rows are compared with one another. A bound on cost.
N_CANDIDATES = 1000
# Two typical candidates have a similarity of about exp(-2 gamma). Nearby values do as well.
SIMILARITY_GAMMA = 2.0
# A correction that nobody asked for leads to so many similar rows, for up to so many corrections.
# By judgement: enough to show whether the error is systematic, and a bound on cost.
N_SIMILAR, MAX_CORRECTIONS = 3, 20


def like_corrections(state: State) -> IntArray:
    """Return the nearest rows with the same label to each row that was picked for being wrong.

    The model does not learn from such a row, but it does from these, once they are asked.
    """
    found, review = [np.empty(0, dtype=int)], state.review
    if review is None or state.points is None:
        return found[0]
    is_unfair = review.is_verified & (state.labels != NO_LABEL)
    is_unfair[review.fair_rows] = False
    is_source = is_unfair & (review.true_classes != state.labels)
    sources = state.shuffled[is_source[state.shuffled]][:MAX_CORRECTIONS]
    if not len(sources):
        return found[0]
    is_other = ~np.isin(state.copies, state.copies[is_unfair])
    for label in np.unique(state.labels[sources]):
        if (others := np.flatnonzero((state.labels == label) & is_other)).size:
            search = NearestNeighbors(n_neighbors=min(N_SIMILAR, len(others)), algorithm="brute")
            search.fit(state.points[others].astype(np.float32))
            queries = state.points[sources[state.labels[sources] == label]].astype(np.float32)
            found.append(others[search.kneighbors(queries, return_distance=False).ravel()])
    return np.concatenate(found)


def rank_rows(values: FloatArray, copies: IntArray) -> IntArray:
    """Return the rows whose (n,) values are above 0, the greatest first, and one of any copies."""
    ranking = np.argsort(-values)[: np.count_nonzero(values)]
    first_places = np.full(copies.max() + 1, len(ranking))
    np.minimum.at(first_places, copies[ranking], np.arange(len(ranking)))
    return ranking[first_places[copies[ranking]] == np.arange(len(ranking))]


def varied_order(values: FloatArray, points: FloatArray) -> Iterator[int]:
    """Yield positions among m candidates, by their (m,) descending values and (m, d) points.

    An answer also teaches about similar rows, so these are then worth less. After each choice::

        values *= 1 - exp(-gamma |points - chosen point|^2 / the points' variance)
    """
    points, values = points.astype(np.float32), values.astype(float)
    points -= points.mean(axis=0)
    norms: FloatArray = squared_norms(points)
    gamma = SIMILARITY_GAMMA / (float(norms.mean()) or 1)
    is_taken = np.zeros(len(values), dtype=bool)
    for _ in values:
        best = int(np.where(is_taken, -1, values).argmax())
        yield best
        is_taken[best] = True
        distances = np.maximum(norms + norms[best] - 2 * points @ points[best], 0)
        values *= 1 - np.exp(-gamma * distances)
