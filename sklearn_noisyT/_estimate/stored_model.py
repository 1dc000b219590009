"""What a fit keeps in order to judge new rows: arrays and dicts of a bounded size.

All of it is stored in pickles, so the keys stay.
"""

from dataclasses import asdict
from typing import Any, NotRequired, TypedDict

import numpy as np

from .._features.projection import Projection, leading_components
from .._features.search import NeighborIndex
from .._features.space import FeatureSpace
from .._model.bounds import NoiseBounds, NoiseModel
from .._model.calibration import CalibratedModel
from .._scores import SCORERS
from .._scores.base import ClassScorer
from .._scores.reference import ReferenceSet
from .._scores.scoring import CrossFittedScorer, LeaveOneOutScorer
from .._scores.targets import Targets
from .._utils.arrays import to_half, to_host
from .._utils.typing import FloatArray, HostMatrix, IntArray
from .mixture import Component, Mixture, Scorer


class StoredFold(TypedDict):
    targets: dict[str, Any]  # the fields of Targets
    coefs: list[FloatArray | None]  # for the first so many scorers


class StoredComponent(TypedDict):
    weight: float
    folds: list[StoredFold]  # one, unless the scores are self-trained
    calibrated: dict[str, Any]  # the fields of CalibratedModel
    odds: FloatArray
    bounds: tuple[float, float]


class StoredModel(TypedDict):
    projection: Projection
    points: HostMatrix  # (n_reference, n_search_components): float16 unless it is sparse
    labels: IntArray  # (n_reference,)
    n_neighbors: int
    by_fold: bool  # see ``SampleOrder.by_fold``
    # The refined estimate has these two.
    scorers: NotRequired[list[tuple[str, dict[str, Any]]]]
    components: NotRequired[list[StoredComponent]]
    # And the published one its T and prior.
    solution: NotRequired[tuple[FloatArray, FloatArray]]


def store_space(space: FeatureSpace, labels: IntArray) -> StoredModel:
    return StoredModel(
        projection=space.projection,
        points=to_half(space.index.points),
        labels=labels.astype(np.int16),
        n_neighbors=space.index.k,
        by_fold=space.index.search is None,
    )


def store_refined(reference: ReferenceSet, mixture: Mixture, labels: IntArray) -> StoredModel:
    names = {kind: name for name, kind in SCORERS.items()}
    model = store_space(reference.space, labels)
    model["scorers"] = [(names[type(one)], one.get_state()) for one in reference.scorers]
    model["components"] = [_store_component(component) for component in mixture.components]
    return model


def _store_component(component: Component) -> StoredComponent:
    weight, scorer, noise_model = component
    folds = scorer.folds if isinstance(scorer, CrossFittedScorer) else [scorer]
    return StoredComponent(
        weight=weight,
        folds=[_store_fold(fold) for fold in folds],
        calibrated=asdict(noise_model.calibrated),
        odds=noise_model.odds,
        bounds=(noise_model.bounds.lower, noise_model.bounds.upper),
    )


def _store_fold(fold: LeaveOneOutScorer) -> StoredFold:
    targets = {name: to_host(value) for name, value in vars(fold.targets).items()}
    targets["codes"] = targets["codes"].astype(np.int16)
    return StoredFold(targets=targets, coefs=[to_host(coef) for coef in fold.coefs])


def restore_index(model: StoredModel, n_queries: int) -> NeighborIndex:
    points, metric = model["points"].astype(np.float32), model["projection"]["metric"]
    rng = np.random.default_rng(0)  # so that every call gives the same answer
    return NeighborIndex.build(
        points, model["n_neighbors"], metric, "auto", rng, n_queries, by_fold=model["by_fold"]
    )


def restore_space(model: StoredModel, n_queries: int) -> FeatureSpace:
    search_projection = leading_components(model["projection"], model["points"].shape[1])
    return FeatureSpace(model["projection"], search_projection, restore_index(model, n_queries))


def restore_refined(model: StoredModel, n_queries: int) -> tuple[ReferenceSet, Mixture]:
    """Rebuild the model on the host."""
    space, labels = restore_space(model, n_queries), model["labels"].astype(np.int64)
    scorers = [SCORERS[name].from_state(state, space, labels) for name, state in model["scorers"]]
    components = [_restore_component(component, scorers) for component in model["components"]]
    return ReferenceSet(space, scorers), Mixture(components)


def _restore_component(stored: StoredComponent, scorers: list[ClassScorer]) -> Component:
    folds = [_restore_fold(fold, scorers) for fold in stored["folds"]]
    scorer: Scorer = folds[0] if len(folds) == 1 else CrossFittedScorer(folds)
    calibrated, bounds = CalibratedModel(**stored["calibrated"]), NoiseBounds(*stored["bounds"])
    return Component(stored["weight"], scorer, NoiseModel(calibrated, stored["odds"], bounds))


def _restore_fold(stored: StoredFold, scorers: list[ClassScorer]) -> LeaveOneOutScorer:
    fields = stored["targets"] | {"codes": stored["targets"]["codes"].astype(np.int64)}
    return LeaveOneOutScorer(scorers[: len(stored["coefs"])], Targets(**fields), stored["coefs"])
