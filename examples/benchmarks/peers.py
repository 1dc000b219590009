"""The methods that the benchmarks compare with, run live.

cleanlab and crowd-kit are the libraries themselves. HOC, SimiFeat and PAC labelling are written
here from their papers, and share no code with the package.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import hypergeom
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler, normalize, scale

from common import Case, Findings

MAX_TABLE_COLUMNS = 100  # wider features count as embeddings
HOC_ROWS, HOC_ROUNDS, HOC_STEPS, SIMIFEAT_NEIGHBORS = 15_000, 10, 1500, 10
PAC_SAMPLE_SIZES = (100, 200, 400, 800)


class Model(NamedTuple):
    scaler: Any
    classifier: Any

    def held_out_proba(self, X: np.ndarray, y: np.ndarray) -> np.ndarray:
        folds = KFold(5, shuffle=True, random_state=0)
        return cross_val_predict(make_pipeline(*self), X, y, cv=folds, method="predict_proba")


def candidate_models(n_columns: int) -> Iterator[Model]:
    for C in (1, 10):
        yield Model(Normalizer(), LogisticRegression(C=C, max_iter=300))
    if n_columns <= MAX_TABLE_COLUMNS:
        yield Model(StandardScaler(), LogisticRegression(C=0.1, max_iter=300))
        forest = RandomForestClassifier(min_samples_leaf=3, random_state=0)
        yield Model(StandardScaler(), forest)


def best_model(X: np.ndarray, y: np.ndarray) -> tuple[Model, np.ndarray]:
    """Return the model that best predicts held-out given labels, and its probabilities."""
    tried = [(model, model.held_out_proba(X, y)) for model in candidate_models(X.shape[1])]
    return max(tried, key=lambda pair: np.mean(pair[1].argmax(axis=1) == y))


def cleanlab(X: np.ndarray, y: np.ndarray) -> Findings:
    from cleanlab.count import estimate_py_and_noise_matrices_from_probabilities as estimate
    from cleanlab.filter import find_label_issues

    _, proba = best_model(X, y)
    doubts = 1 - proba[np.arange(len(y)), y]
    return Findings(estimate(y, proba)[1].T, doubts, find_label_issues(y, proba, n_jobs=1))


def nearest(X: np.ndarray, n_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cosines and the indices of each row's nearest other rows."""
    distances, indices = NearestNeighbors(n_neighbors=n_neighbors).fit(normalize(X)).kneighbors()
    return 1 - distances**2 / 2, indices


def consensus_shares(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the share of each triple of labels among the rows with their two neighbours."""
    rng, counts = np.random.default_rng(0), np.zeros((y.max() + 1,) * 3)
    for _ in range(HOC_ROUNDS if len(y) > HOC_ROWS else 1):
        rows = rng.permutation(len(y))[:HOC_ROWS]
        _, neighbors = nearest(X[rows], 2)
        np.add.at(counts, (y[rows], *y[rows][neighbors].T), 1)
    return counts / counts.sum()


def solve_hoc(shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the matrix and the prior that best match the three orders of consensus."""
    import torch

    third, n_classes = torch.tensor(shares, dtype=torch.float32), len(shares)
    observed = third.sum(dim=(1, 2)), third.sum(dim=2), third
    matrix_logits = (5 * torch.eye(n_classes)).requires_grad_()
    prior_logits = torch.zeros(n_classes, requires_grad=True)
    optimizer, least_loss = torch.optim.Adam([matrix_logits, prior_logits], lr=0.1), np.inf
    for _ in range(HOC_STEPS):
        T, prior = matrix_logits.softmax(dim=1), prior_logits.softmax(dim=0)
        joint = prior[:, None] * T
        implied = joint.sum(dim=0), joint.T @ T, torch.einsum("ci,cj,ck->ijk", joint, T, T)
        loss = sum((a - b).norm() for a, b in zip(implied, observed, strict=True))
        if loss.item() < least_loss:
            least_loss, best = loss.item(), (T.detach().double(), prior.detach().double())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return best[0].numpy(), best[1].numpy()


def hoc(X: np.ndarray, y: np.ndarray) -> Findings:
    """HOC's matrix (Zhu, Song and Liu 2021), and SimiFeat's ranking (Zhu, Dong and Liu 2022)."""
    if X.shape[1] <= MAX_TABLE_COLUMNS:
        versions = X, scale(X.astype(float))
        X = max(versions, key=lambda X: np.mean(y[nearest(X, 2)[1]] == y[:, None]))
    T, prior = solve_hoc(consensus_shares(X, y))

    # Each row votes with its neighbours, by their similarity.
    cosines, neighbors = nearest(X, SIMIFEAT_NEIGHBORS - 1)
    rows, votes = np.arange(len(y)), np.eye(len(T))[y]
    np.add.at(votes, (rows[:, None], y[neighbors]), cosines.clip(0))
    doubts = 1 - normalize(votes)[rows, y]

    # Of each label's rows, as many are listed as the matrix takes for wrong.
    right_shares = prior * T.diagonal() / (prior @ T)
    is_listed = np.zeros(len(y), dtype=bool)
    for label in np.unique(y):
        own = doubts[y == label]
        is_listed[y == label] = own > np.quantile(own, right_shares[label])
    return Findings(T / T.sum(axis=1, keepdims=True), doubts, is_listed)


def estimate_scores(case: Case) -> pd.DataFrame:
    """Return a column for each peer, with the matrix error, and under noise the F1 and the AP."""
    return pd.DataFrame(
        {peer.__name__: case.score(peer(case.X, case.y)) for peer in (hoc, cleanlab)}
    )


def classifier_proba(X: np.ndarray, y: np.ndarray, X_test: np.ndarray) -> dict[str, np.ndarray]:
    """Return the test probabilities of the best model, alone and inside ``CleanLearning``."""
    from cleanlab.classification import CleanLearning

    (scaler, classifier), proba = best_model(X, y)
    X, X_test = scaler.fit_transform(X), scaler.transform(X_test)
    cleaned = CleanLearning(clone(classifier), seed=0, find_label_issues_kwargs={"n_jobs": 1})
    return {
        "plain": classifier.fit(X, y).predict_proba(X_test),
        "CleanLearning": cleaned.fit(X, y, pred_probs=proba).predict_proba(X_test),
    }


def pac_reviews(is_wrong: np.ndarray, n_allowed: int, size: int, seed: int) -> int:
    """Test ever longer runs of the surest rows, which come first, and review all others."""
    is_drawn = np.random.default_rng(seed).permutation(len(is_wrong)) < size
    lengths, n_drawn = np.arange(1, len(is_wrong) + 1), np.cumsum(is_drawn)
    n_found = np.cumsum(is_drawn & is_wrong)
    p_values = hypergeom.cdf(
        n_found, lengths, np.minimum(n_allowed + 1 + n_found, lengths), n_drawn
    )
    n_kept = np.append((lengths - n_drawn > n_allowed) & (p_values > 0.05), True).argmax()
    return int(len(is_wrong) - np.sum(~is_drawn[:n_kept]))


def cleaning(
    X: np.ndarray, y: np.ndarray, true: np.ndarray, n_batches: int, batch_size: int
) -> tuple[float, float]:
    """Return the errors that cleanlab's list leaves, and PAC labelling's reviews.

    The true labels choose the better of each peer's variants, which favours the peer.
    """
    from cleanlab.filter import find_label_issues

    model, proba = best_model(X, y)
    labels, rows, is_open = y.copy(), np.arange(len(y)), np.ones(len(y), dtype=bool)
    is_wrong = (y != true)[np.argsort(-proba[rows, y])]
    n_reviews = min(
        np.mean([pac_reviews(is_wrong, is_wrong.sum() // 3, size, seed) for seed in range(10)])
        for size in PAC_SAMPLE_SIZES
    )
    for _ in range(n_batches):
        batch = np.argsort(np.where(is_open, proba[rows, labels], 2))[:batch_size]
        labels[batch], is_open[batch] = true[batch], False
        proba = model.held_out_proba(X, labels)
    is_issue = find_label_issues(labels, proba, n_jobs=1) & is_open
    relabelled = np.where(is_issue, proba.argmax(axis=1), labels)
    return min(np.mean(labels != true), np.mean(relabelled != true)), float(n_reviews)


def majority_shares(votes: np.ndarray, n_classes: int) -> np.ndarray:
    """Return each class's chance of winning each item's vote, if ties are broken at random."""
    tallies = np.column_stack([np.sum(votes == label, axis=1) for label in range(n_classes)])
    return normalize(tallies == tallies.max(axis=1, keepdims=True), "l1")


def majority(votes: np.ndarray) -> np.ndarray:
    shares = majority_shares(votes, votes.max() + 1)
    return (shares * np.random.default_rng(0).uniform(1, 2, shares.shape)).argmax(axis=1)


def dawid_skene(votes: np.ndarray) -> np.ndarray:
    from crowdkit.aggregation import DawidSkene

    items, workers = np.nonzero(votes >= 0)
    table = pd.DataFrame({"task": items, "worker": workers, "label": votes[items, workers]})
    found, labels = DawidSkene().fit_predict(table), majority(votes)
    labels[found.index] = found  # an item without votes keeps its random label
    return labels


def crowdlab(votes: np.ndarray, X: np.ndarray) -> np.ndarray:
    from cleanlab.multiannotator import get_label_quality_multiannotator

    _, proba = best_model(X, majority(votes))
    labels, is_vote = proba.argmax(axis=1), votes >= 0
    # It refuses items and annotators without votes.
    items, annotators = is_vote.any(axis=1), is_vote.any(axis=0)
    table = pd.DataFrame(np.where(is_vote, votes, np.nan)[items][:, annotators])
    found = get_label_quality_multiannotator(
        table,
        proba[items],
        return_detailed_quality=False,
        return_annotator_stats=False,
        verbose=False,
    )
    labels[items] = found["label_quality"]["consensus_label"]
    return labels
