"""From features and encoded labels to an estimate, by the published or the refined method."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._algebra import matrix_from_counts, normalise_rows
from .._backend import to_host
from .._checks.labels import NO_LABEL
from .._copies import Arrangement, break_ties
from .._geometry import (
    Projection,
    project,
    raw_projection,
    search_points,
)
from .._neighbors import Search, graph_neighbors
from .._parallel import row_blocks
from . import trust
from .consensus import count_consensus
from .panel import Panel, convene
from .refinement import Evidence, Verdict, refine
from .shortlist import Shortlist
from .solver import fit_triples, proba_from_pairs, solve_global

_PANEL_ROWS, _PANEL_ROWS_A_CLASS = 200_000, 200
ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Estimate:
    """Everything that a fit found, in the arrangement's order."""

    evidence: Evidence
    ends: np.ndarray  # the least and the greatest noise rate that the labels allow
    triples: np.ndarray  # each panel member's label, and those of its two nearest others
    signal: float
    projection: Projection | None
    points: Any  # the panel in the space of the search
    solution: tuple[np.ndarray, np.ndarray] | None = None  # T and prior, if not from the posterior
    full_projection: Projection | None = None  # onto all the axes that the class scores use


def global_solution(estimate: Estimate, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return T and the class prior, given the witnesses' labels."""
    if estimate.solution is not None:
        return estimate.solution
    witnesses = estimate.evidence[: len(labels)]
    counts = witnesses.shortlist.counts(witnesses.posterior, labels)
    return matrix_from_counts(counts), normalise_rows(counts.sum(axis=1))


def default_panel_size(n_classes: int) -> int:
    return max(_PANEL_ROWS, _PANEL_ROWS_A_CLASS * n_classes)


def panel_rows(rows: Arrangement, panel_size: int) -> Arrangement:
    """The witnesses that the class scores learn from, then the unlabelled rows that help."""
    n_members = min(rows.n_witnesses, panel_size)
    unlabelled = np.flatnonzero(rows.labels == NO_LABEL)[:panel_size]
    return rows.select(np.concatenate([np.arange(n_members), unlabelled]), n_members)


def learn(
    X: Any, rows: Arrangement, metric: str, search: Search
) -> tuple[Panel, Verdict, Estimate]:
    """Fit the refined model, and estimate for the witnesses alone."""
    labels, n_classes, workers = rows.witness_labels, rows.n_classes, search.workers
    panel, cases = convene(X, rows, metric, search)
    probe = replace(cases[: 2**22 // n_classes], shortlist=Shortlist(n_classes))
    scores = panel.labels.linear(probe), panel.labels.vote(probe.voters[0], probe.shortlist, True)
    signal = max(trust.signal_strength(to_host(score), labels[: len(probe)]) for score in scores)
    triples = np.column_stack([labels, labels[to_host(cases.voters[0][:, :2])]])
    verdict = refine(panel.ridge, cases, fit_triples(triples, n_classes)[1], workers)
    evidence = verdict.apply(cases, workers)
    space = panel.search_projection, panel.index.points
    estimate = Estimate(evidence, verdict.ends, triples, signal, *space, None, panel.projection)
    return panel, verdict, estimate


def judge(X: Any, rows: Arrangement, panel: Panel, verdict: Verdict, search: Search) -> Evidence:
    """Weigh rows that are not on the panel, a bounded number at a time."""
    quiet = search.quiet()
    in_file_order = np.argsort(rows.order)
    blocks = row_blocks(len(in_file_order), 1, min(ROWS_AT_ONCE, max(rows.n_witnesses, 10_000)))
    parts = []
    for block in search.workers.progress(blocks, "Other rows"):
        some = rows.select(in_file_order[block], rows.n_witnesses)
        parts.append(verdict.apply(panel.examine(X, some, quiet), quiet.workers))
    return Evidence.join(parts)[np.argsort(in_file_order)]


def estimate_refined(
    X: Any, rows: Arrangement, metric: str, search: Search, panel_size: int
) -> Estimate:
    members = panel_rows(rows, panel_size)
    panel, verdict, estimate = learn(X, members, metric, search)
    others = rows.select(np.arange(members.n_witnesses, len(rows.order)), members.n_witnesses)
    if not len(others.order):
        return estimate
    rest = judge(X, others, panel, verdict, search)
    return replace(estimate, evidence=Evidence.join([estimate.evidence, rest]))


def estimate_published(
    X: Any,
    rows: Arrangement,
    metric: str,
    search: Search,
    *,
    n_rounds: int,
    sample_size: int | None,
    n_steps: int,
) -> Estimate:
    labels, n_classes, workers = rows.witness_labels, rows.n_classes, search.workers
    projection = members = None
    if metric == "precomputed":
        neighbours = graph_neighbors(X, rows, 2)
    else:
        projection = raw_projection(X, rows.order, metric)
        metric = projection["metric"]
        points = search_points(project(X, projection, workers, rows.order, search.device), metric)
        break_ties(points, rows.tied, metric, search.rng)
        members = points if len(labels) == len(rows.order) else points[: len(labels)]
        neighbours = to_host(search(members, points, 2, metric, rows.owner))
    every_triple = np.column_stack([rows.labels, labels[neighbours]])
    counted = triples = every_triple[: len(labels)]

    if members is not None and sample_size is not None and sample_size < len(labels):
        rounds = []
        for _ in range(n_rounds):
            chosen = search.rng.choice(len(labels), sample_size, replace=False)
            sample = members[chosen]
            found = to_host(search(sample, sample, 2, metric, np.arange(sample_size)))
            rounds.append(labels[np.column_stack([chosen, chosen[found]])])
        counted = np.vstack(rounds)
    T, prior = solve_global(count_consensus(counted, n_classes), n_steps, workers)

    shortlist = Shortlist.of_triples(every_triple, n_classes)
    class_proba = proba_from_pairs(shortlist, prior, T, every_triple[:, 1:])
    evidence = Evidence(shortlist, class_proba, shortlist.posterior(class_proba, T, rows.labels))
    # Consensus counts all overlap as noise, so it bounds the noise from above only.
    ends = np.array([0, 1 - prior @ np.diag(T)])
    probe = triples[: 2**22 // n_classes]
    votes = (probe[:, 1:, None] == np.arange(n_classes)).mean(axis=1)
    signal = trust.signal_strength(votes, probe[:, 0])
    return Estimate(evidence, ends, triples, signal, projection, members, (T, prior))
