"""The consensus of votes: accuracy, the order of relabelling, training on it, and speed."""

import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from common import Data, in_fresh_process, peak_megabytes, run_parts

MAX_ITEMS = 10_000
N_DRAWS = 10


def vote_sets(folder: Path) -> Iterator[tuple[str, Data]]:
    for path in sorted(folder.glob("*.npz")):
        data = np.load(path)
        if "annotations" in data:
            wanted = "annotations", "y_true", "X", "X_test", "y_test", "simulated_annotator"
            names = [name for name in wanted if name in data]
            types = {name: "f4" if name.startswith("X") else int for name in names}
            yield path.stem, {name: data[name][:MAX_ITEMS].astype(types[name]) for name in names}


def consensus(votes: np.ndarray, **given: Any) -> Any:
    from sklearn_noisyT.annotations import transition_from_annotations

    return transition_from_annotations(votes, unlabeled=[-1], **given)


def show(*cells: object) -> None:
    print(*(f"{c:.1f}" if isinstance(c, float) else c for c in cells), sep=", ", flush=True)


def accuracies(data: Data) -> dict[str, float]:
    import peers  # not at the top, where it would add to the memory that is measured

    votes, y = data["annotations"], data["y_true"]
    labels = {"Dawid-Skene": peers.dawid_skene(votes), "votes alone": consensus(votes).labels}
    if "X" in data:
        labels["CROWDLAB"] = peers.crowdlab(votes, data["X"])
        labels["with features"] = consensus(votes, X=data["X"]).labels
    is_right = {"majority": peers.majority_shares(votes, y.max() + 1)[np.arange(len(y)), y]}
    is_right |= {name: found == y for name, found in labels.items()}
    return {name: 100 * np.mean(values) for name, values in is_right.items()}


def accuracy(folder: Path) -> None:
    show("set", "majority", "Dawid-Skene", "votes alone", "CROWDLAB", "with features")
    for name, data in vote_sets(folder):
        show(name, *accuracies(data).values())


def honesty(folder: Path) -> None:
    """How far the mean confidence exceeds the accuracy, and the errors of the matrix and rates."""
    from sklearn_noisyT import metrics

    show("set", "excess", "with 100 gold items", "matrix error", "error of an annotator's rate")
    for name, data in vote_sets(folder):
        votes, y = data["annotations"], data["y_true"]
        found, with_gold = consensus(votes), []
        excess = found.posterior.max(axis=1) - (found.labels == y)
        for seed in range(N_DRAWS):
            is_gold = np.random.default_rng(seed).permutation(len(y)) < min(100, len(y) // 2)
            checked = consensus(votes, verified=np.where(is_gold, y, -1))
            with_gold.append(
                np.mean((checked.posterior.max(axis=1) - (checked.labels == y))[~is_gold])
            )

        items, annotators = np.nonzero(votes >= 0)
        labels = votes[items, annotators]
        realised = metrics.realised_transition_matrix(y[items], labels)
        error = metrics.transition_matrix_error(realised, found.transition_matrix)
        sizes = np.bincount(annotators)
        rates = np.bincount(annotators, labels != y[items]) / np.maximum(sizes, 1)
        rate_error = np.average(np.abs(found.annotator_noise_rates - rates), weights=sizes)
        show(name, 100 * excess.mean(), 100 * np.mean(with_gold), f"{error:.3f}", 100 * rate_error)


def keyword_rules(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the votes of rules that each look for a few words, which others may share too."""
    rng, n_words = np.random.default_rng(seed), 150
    n_classes, n_items = rng.choice([2, 2, 3, 4, 6]), rng.choice([1000, 3000])
    y = rng.choice(n_classes, n_items, p=rng.dirichlet(np.full(n_classes, rng.choice([3, 20]))))
    # Each class has some topics. A word is commonest in one topic, and next in that topic's class.
    per_class = rng.choice([1, 3, 6])
    topics, all_topics = (
        y * per_class + rng.integers(per_class, size=n_items),
        np.arange(n_classes * per_class),
    )
    base, own = rng.lognormal(-5.5, 0.8, n_words), rng.integers(len(all_topics), size=n_words)
    lift = rng.lognormal(rng.choice([2.3, 3]), 0.6, n_words)
    in_class = np.where(own // per_class == all_topics[:, None] // per_class, lift**0.5, 1)
    rates = base * np.where(own == all_topics[:, None], lift * per_class**0.7, in_class)
    lengths = rng.lognormal(0, rng.choice([0, 0.6]), n_items)
    has_word = rng.random((n_items, n_words)) < 1 - np.exp(-rates[topics] * lengths[:, None])

    n_more = rng.choice([8, 15, 30]) - n_classes
    more = rng.choice(n_classes, n_more, p=rng.dirichlet(np.full(n_classes, 3)))
    n_known, columns = rng.choice([8, 20, 100]), []
    for label in [*range(n_classes), *more]:
        known = np.flatnonzero(own // per_class == label)[:n_known]
        words = rng.choice(known, min(len(known), rng.integers(1, 7)), replace=False)
        if rng.random() < 0.25:
            words = np.append(words, rng.integers(n_words))
        columns.append(np.where(has_word[:, words].any(axis=1), label, -1))
    votes = np.column_stack(columns)
    is_kept = (votes >= 0).any(axis=1) | (rng.random() >= 0.5)  # half keep the items with no vote
    return votes[is_kept], y[is_kept]


def rules(_folder: Path) -> None:
    """Points of accuracy over the majority, whose ties are shared, on generated rule sets."""
    import peers

    gains, excesses = [], []
    for seed in range(100, 200):  # the first seeds were used in development
        votes, y = keyword_rules(seed)
        majority = peers.majority_shares(votes, y.max() + 1)[np.arange(len(y)), y]
        found = consensus(votes)
        gains.append(100 * np.mean((found.labels == y) - majority))
        excesses.append(100 * np.mean(found.posterior.max(axis=1) - (found.labels == y)))
    show("mean gain", "least gain", "sets over a point behind", "mean excess of confidence")
    show(np.mean(gains), min(gains), np.sum(np.array(gains) < -1), np.mean(excesses))


def relabel(folder: Path) -> None:
    """Hide all but three votes an item, or one with features. Then show one more on a fifth."""
    show("set", "before", "random order", "relabel_order")
    for name, data in vote_sets(folder):
        votes, y, given = data["annotations"], data["y_true"], {"X": data.get("X")}
        n_shown, results = 3 if given["X"] is None else 1, []
        if all(len(set(column) - {-1}) == 1 for column in votes.T):
            continue  # as rules can't be asked again
        for seed in range(N_DRAWS):
            rng = np.random.default_rng(seed)
            turn = (rng.random(votes.shape) + (votes < 0)).argsort(axis=1).argsort(axis=1)
            before = consensus(np.where(turn < n_shown, votes, -1), **given)
            has_more = (votes >= 0).sum(axis=1) > n_shown
            results.append([np.mean(before.labels == y)])
            for order in rng.permutation(len(y)), before.relabel_order:
                is_asked = np.isin(np.arange(len(y)), order[has_more[order]][: len(y) // 5])
                after = consensus(np.where(turn < n_shown + is_asked[:, None], votes, -1), **given)
                results[-1].append(np.mean(after.labels == y))
        show(name, *100 * np.mean(results, axis=0))


def training(folder: Path) -> None:
    """The default classifier's accuracy on clean test labels."""
    from sklearn_noisyT import NoiseCorrectedClassifier

    show("set", "majority", "votes alone", "with features", "true classes")
    for name, data in vote_sets(folder):
        if "X" not in data:
            continue
        votes, X, y = data["annotations"], data["X"], data["y_true"]
        tallies = (votes[:, :, None] == np.unique(y)).sum(axis=1)
        majority = (tallies + np.random.default_rng(0).random(tallies.shape)).argmax(axis=1)
        scores = []
        for labels in majority, consensus(votes).labels, consensus(votes, X=X).labels, y:
            classifier = NoiseCorrectedClassifier(random_state=0).fit(X, labels)
            scores.append(100 * classifier.score(data["X_test"], data["y_test"]))
        show(name, *scores)


def speed(_folder: Path) -> None:
    """A million generated votes from 10,000 workers, with text for ids and labels."""
    show("classes", "method", "seconds", "peak MB", "accuracy")
    for n_classes in 2, 10:
        for method in "ours", "crowd-kit":
            show(n_classes, method, *in_fresh_process(__file__, "--time", method, n_classes)[1])


def time_one(method: str, n_classes: int) -> None:
    import pandas as pd

    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=200_000)
    items = rng.permutation(np.arange(len(y)).repeat(5))
    workers = rng.integers(10_000, size=len(items))
    is_careful = rng.random(len(items)) < rng.beta(3, 2, 10_000)[workers]
    labels = np.where(is_careful, y[items], rng.integers(n_classes, size=len(items)))
    columns = {"task": items, "worker": workers, "label": labels}
    table = pd.DataFrame(columns)
    for name in columns:
        table[name] = f"{name}-" + table[name].astype(str).str.zfill(6)

    if method == "ours":
        from sklearn_noisyT.annotations import transition_from_annotations

        start = time.perf_counter()
        found = transition_from_annotations(table).labels
    else:
        from crowdkit.aggregation import DawidSkene

        warnings.simplefilter("ignore")
        start = time.perf_counter()
        found = DawidSkene().fit_predict(table).sort_index()
    seconds = time.perf_counter() - start
    right = np.mean(np.array([int(label[-6:]) for label in found]) == y)
    print(f"{seconds:.1f} {peak_megabytes():.0f} {100 * right:.1f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--time"]:
        time_one(sys.argv[2], int(sys.argv[3]))
    else:
        run_parts(__doc__, [accuracy, honesty, rules, relabel, training, speed])
