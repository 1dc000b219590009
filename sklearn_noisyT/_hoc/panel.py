"""The witnesses that class scores learn from, and how any row stands to them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._backend import Array, like, namespace
from .._checks.labels import NO_LABEL
from .._checks.parameters import draw_seed
from .._copies import Arrangement, break_ties
from .._geometry import Projection, leading, principal_projection, project, search_points
from .._neighbors import Index, Search
from .ridge import Ridge
from .scores import Cases, Testimony
from .shortlist import MAX_DENSE, Shortlist

_NEAR, _FAR = 10, 40  # neighbours who vote, at two scales
_SEARCH_AXES = 64


@dataclass(frozen=True)
class Panel:
    """Enough of the witnesses to score other rows, in blocks and on other machines."""

    projection: Projection
    search_projection: Projection
    index: Index
    ridge: Ridge
    labels: Testimony  # as they were given
    n_near: int  # of the neighbours in the index, those who also vote alone
    # With unlabelled rows: their points after the witnesses', and the witnesses nearest to each.
    crowd: tuple[Index, Array] | None = None

    def find_voters(self, points: Array, owner: np.ndarray, search: Search) -> list[Array]:
        found = search.query(self.index, points, owner)
        return [found[:, : self.n_near], found]

    def complete(self, cases: Cases, points: Array, search: Search) -> Cases:
        """Add the votes that come by way of unlabelled rows, and the shortlist."""
        if self.crowd is not None:
            found = search.query(self.crowd[0], points)
            voters = self.crowd[1][found].reshape(len(points), -1)
            voters[voters == cases.owner[:, None]] = -1
            cases = replace(cases, voters=[*cases.voters, voters])
        n_classes = cases.shortlist.n_classes
        if n_classes <= MAX_DENSE:
            return cases

        def shortlist(task: tuple[slice, int]) -> Shortlist:
            part = cases[task[0]]
            votes = self.labels.vote(part.voters[1], part.shortlist, tally=True)
            scores = self.labels.linear(part) + votes
            return Shortlist.of_scores(scores, part.labels, np.random.default_rng(task[1]))

        tasks = [
            (block, draw_seed(search.rng)) for block in search.workers.blocks(len(cases), n_classes)
        ]
        return replace(cases, shortlist=Shortlist.join(search.workers.map(shortlist, tasks)))

    def examine(self, X: Any, rows: Arrangement, search: Search) -> Cases:
        """Prepare rows that are not on the panel."""
        workers = search.workers
        features = project(X, self.projection, workers, rows.order, search.device)
        points = _to_search_space(features, self.search_projection, rows, search.rng)
        owner = like(rows.owner, features)

        def leave_out(block: slice) -> Array:
            features[block], pull = self.ridge.leave_out(features[block], owner[block])
            return pull

        xp = namespace(features)
        pull = xp.concatenate(workers.map(leave_out, workers.blocks(*features.shape)))
        voters = self.find_voters(points, rows.owner, search)
        labels, every_class = like(rows.labels, features), Shortlist(rows.n_classes)
        cases = Cases(features, xp.ones_like(pull), pull, owner, voters, labels, every_class)
        return self.complete(cases, points, search)


def _to_search_space(
    features: Array, projection: Projection, rows: Arrangement, rng: np.random.Generator
) -> Array:
    points = search_points(features[:, : len(projection["offset"])], projection["metric"])
    break_ties(points, rows.tied, projection["metric"], rng)
    return points


def convene(X: Any, rows: Arrangement, metric: str, search: Search) -> tuple[Panel, Cases]:
    """Make a panel of the witnesses, and prepare them to be scored by one another."""
    n_witnesses, n_classes, workers = rows.n_witnesses, rows.n_classes, search.workers
    witnesses = rows.select(np.arange(n_witnesses), n_witnesses)
    projection = principal_projection(X, rows.order, witnesses.labels, metric, search.rng, workers)
    features = project(X, projection, workers, witnesses.order, search.device)
    # The later axes add more noise than signal to a distance, and make the search slower.
    short = leading(projection, int(np.clip(n_classes // 2, _SEARCH_AXES, 4 * _SEARCH_AXES)))
    points = _to_search_space(features, short, witnesses, search.rng)

    labels = like(witnesses.labels, features)
    ridge = Ridge.fit(features, labels, n_classes, workers)
    class_size = n_witnesses // n_classes
    near, far = np.clip([class_size // 4, class_size // 2], 3, [_NEAR, _FAR]).tolist()
    given = Testimony.take(ridge, labels, n_classes, None)
    index = search.index(points, far, short["metric"], n_witnesses)
    panel = Panel(projection, short, index, ridge, given, near)
    voters = panel.find_voters(points, witnesses.owner, search)

    unlabelled = rows.select(np.flatnonzero(rows.labels == NO_LABEL), n_witnesses)
    if len(unlabelled.order):
        others = project(X, short, workers, unlabelled.order, search.device)
        others = _to_search_space(others, short, unlabelled, search.rng)
        around = panel.find_voters(others, unlabelled.owner, search)[0]
        xp = namespace(points)
        crowd = search.index(xp.vstack([points, others]), _NEAR, short["metric"], n_witnesses)
        panel = replace(panel, crowd=(crowd, xp.vstack([voters[0], around])))

    gain = 1 / (1 - ridge.leverage)
    owner = like(witnesses.owner, features)
    cases = Cases(features, gain, gain - 1, owner, voters, labels, Shortlist(n_classes))
    return panel, panel.complete(cases, points, search)
