"""Validation of parameters. scikit-learn's ``check_scalar`` lets NaN and True through."""

import inspect
import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from .._utils.messages import warn_caller
from .._utils.typing import RandomState


def check_number(
    value: Any,
    name: str,
    low: float,
    high: float = math.inf,
    *,
    integer: bool = False,
    above: bool = False,
    optional: bool = False,
) -> None:
    """Require a finite number from ``low`` (excluded if ``above``) to ``high``."""
    if value is None and optional:
        return
    kind = numbers.Integral if integer else numbers.Real
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if is_number and math.isfinite(value) and low <= value <= high and not (above and value == low):
        return
    wanted = "an integer" if integer else "a number"
    bounds = f"{'above' if above else 'of at least'} {low:g}"
    if high < math.inf:
        bounds += f" and at most {high:g}"
    raise ValueError(
        f"{name} must be {'None or ' if optional else ''}{wanted} {bounds}; got {value!r}."
    )


def check_option(value: Any, name: str, options: Sequence[str]) -> None:
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")


def check_flag(value: Any, name: str) -> None:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")


def check_runtime(n_jobs: Any, verbose: Any) -> None:
    is_integer = isinstance(n_jobs, numbers.Integral) and not isinstance(n_jobs, bool)
    if n_jobs is not None and not (is_integer and n_jobs != 0):
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    if not isinstance(verbose, bool | np.bool_):
        check_number(verbose, "verbose", 0, integer=True)


def make_rng(random_state: RandomState) -> np.random.Generator:
    """Return a generator. None draws fresh entropy and leaves NumPy's global state alone."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31 - 1))
    if not isinstance(random_state, np.random.Generator):
        check_number(random_state, "random_state", 0, integer=True, optional=True)
    return np.random.default_rng(random_state)


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31 - 1))


def warn_of_unused(estimator: BaseEstimator, names: Sequence[str], condition: str) -> None:
    """Warn of those of the parameters ``names`` that were changed, as none has an effect."""
    parameters = inspect.signature(type(estimator)).parameters
    changed = [
        name
        for name in names
        if name in parameters and repr(getattr(estimator, name)) != repr(parameters[name].default)
    ]
    if changed:
        verb = "has" if len(changed) == 1 else "have"
        warn_caller(f"{', '.join(changed)} {verb} no effect {condition}.")
