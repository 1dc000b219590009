"""How often labels occur alone, in pairs and in triples."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Consensus:
    """Consensus statistics of a batch of independent systems.

    The model is symmetric in the order of the labels, so the statistics are made so too. The third
    order is kept as its distinct observed triples, each sorted, and never as a K x K x K tensor.
    """

    first: np.ndarray  # (n_systems, K)
    second: np.ndarray  # (n_systems, K, K)
    triples: np.ndarray  # (n_triples, 3)
    shares: np.ndarray  # (n_triples,), summing to 1 within a system
    system: np.ndarray  # (n_triples,)

    def third_squared_norm(self) -> np.ndarray:
        n_steps = np.count_nonzero(np.diff(self.triples, axis=1), axis=1)
        orderings = np.array([1, 3, 6])[n_steps]
        return np.bincount(self.system, self.shares**2 / orderings, minlength=len(self.first))


def count_consensus(
    triples: np.ndarray, n_classes: int, weights: np.ndarray | None = None
) -> Consensus:
    """Count triples of shape (n, 3) or (n_systems, n, 3): a label, then its two neighbours'."""
    triples = triples.reshape(-1, *triples.shape[-2:]).astype(np.int64)
    n_systems, n_triples, _ = triples.shape
    weights = np.broadcast_to(1.0 if weights is None else weights, (n_systems, n_triples))
    weights = (weights / weights.sum(axis=1, keepdims=True)).ravel()
    system = np.repeat(np.arange(n_systems), n_triples)
    triples = triples.reshape(-1, 3)

    shape = (n_systems, n_classes, n_classes, n_classes)
    pairs = np.ravel_multi_index((system, triples[:, 0], triples[:, 1]), shape[:3])
    second = np.bincount(pairs, weights, minlength=np.prod(shape[:3])).reshape(shape[:3])
    keys = np.ravel_multi_index((system, *np.sort(triples, axis=1).T), shape)
    distinct, index = np.unique(keys, return_inverse=True)
    system, *labels = np.unravel_index(distinct, shape)
    return Consensus(
        first=second.sum(axis=2),
        second=(second + second.transpose(0, 2, 1)) / 2,
        triples=np.column_stack(labels),
        shares=np.bincount(index, weights),
        system=system,
    )


def distinct_triples(triples: np.ndarray, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of an (n, 3) array of labels, and how often each occurs."""
    shape = (n_classes,) * 3
    keys, counts = np.unique(np.ravel_multi_index(tuple(triples.T), shape), return_counts=True)
    return np.column_stack(np.unravel_index(keys, shape)), counts.astype(np.float32)
