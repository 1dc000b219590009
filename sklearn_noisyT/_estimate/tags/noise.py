"""The tags' noise model: one that reads a row's other tags, mixed with one that does not.

A person who picks one tag for another makes two errors, each of which then vouches for the other.
With one tag a row, the other cells would even give a cell's label away. So the model without them
has half of the weight, and more as far as the other one finds less noise.
"""

from typing import NamedTuple, TypedDict

import numpy as np
from scipy.special import expit

from ..._labels import NO_LABEL
from ..._model.tags.bounds import TagEvidence, fit_evidence
from ..._model.tags.calibration import TagCalibration, TagData, calibrate_tags
from ..._utils.blocks import map_blocks
from ..._utils.execution import on_host
from ..._utils.typing import BoolArray, FloatArray
from .scores import OTHER_TAGS_WEIGHTS, TagScores


class TagComponent(TypedDict):
    """It is stored in pickles, so its keys stay."""

    weight: float
    coef: FloatArray  # (L, m): of the first m scores
    intercept: FloatArray  # (L,)
    evidence: FloatArray  # (L, 3): see ``TagEvidence``


class TagMixture(NamedTuple):
    components: list[TagComponent]
    has_signal: BoolArray  # (L,)
    rate_ranges: FloatArray  # (L, 2, 2)


def _as_component(
    tags: list[TagData], parameters: FloatArray
) -> tuple[TagComponent, list[TagEvidence]]:
    models = [
        TagCalibration.of(row, data.share) for row, data in zip(parameters, tags, strict=True)
    ]
    noises = map_blocks(lambda tag: fit_evidence(models[tag], tags[tag]), range(len(tags)))
    component = TagComponent(
        weight=1.0,
        coef=np.array([model.weights for model in models]),
        intercept=np.array([model.intercept for model in models], dtype=np.float32),
        evidence=np.array([noise.evidence for noise in noises], dtype=np.float32),
    )
    return component, noises


def fit_tag_mixture(scores: TagScores) -> TagMixture:
    """Fit to the reference rows' scores."""

    def known_cells(tag: int) -> TagData:
        is_known = scores.cells[:, tag] != NO_LABEL
        return TagData(scores.of_tag(tag).compress(is_known, axis=1), scores.cells[is_known, tag])

    tags, weights = map_blocks(known_cells, range(len(scores.shares))), scores.usual_weights
    n_own = len(weights) - len(OTHER_TAGS_WEIGHTS)
    without_others = [data._replace(scores=data.scores[:n_own]) for data in tags]
    parameters = calibrate_tags(without_others, weights[:n_own])
    alone, noises = _as_component(without_others, parameters)
    together, other_noises = _as_component(tags, calibrate_tags(tags, weights, start=parameters))

    n_alone, n_together = (sum(one.n_least for one in found) for found in (noises, other_noises))
    together["weight"] = float(min(n_together / (n_alone + 1e-9), 1) / 2)
    alone["weight"] = 1 - together["weight"]
    # Only the features prove anything, since the other tags may share a cell's error.
    has_signal = np.array([noise.has_signal for noise in noises])
    ranges = np.array([noise.rate_ranges for noise in noises])
    return TagMixture([alone, together], has_signal, ranges)


def predict_cells(
    components: list[TagComponent], scores: TagScores
) -> tuple[FloatArray, FloatArray]:
    """Return the (n, L) chances of the tags, without and with each cell's own label."""
    class_proba, proba = (np.zeros(scores.cells.shape, np.float32, order="F") for _ in range(2))

    def predict(tag: int) -> None:
        values, labels = scores.of_tag(tag), scores.cells[:, tag]
        for component in components:
            coef = component["coef"][tag]
            logits = coef @ values[: len(coef)] + component["intercept"][tag]
            class_proba[:, tag] += component["weight"] * expit(logits)
            proba[:, tag] += component["weight"] * expit(
                logits + component["evidence"][tag, labels]
            )

    with on_host():
        map_blocks(predict, range(len(scores.shares)))
    return class_proba.clip(0, 1, out=class_proba), proba.clip(0, 1, out=proba)
