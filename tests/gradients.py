"""Checking a hand-derived gradient."""

import numpy as np
from numpy.testing import assert_allclose


def assert_gradient(function, point, *, step, tolerance):
    """Compare the gradient of ``function(point) -> (value, gradient)`` with central differences.

    The tolerance is relative to the gradient's largest entry.
    """
    expected = np.zeros(point.shape)
    for index in np.ndindex(point.shape):
        change = np.zeros(point.shape)
        change[index] = step
        expected[index] = (function(point + change)[0] - function(point - change)[0]) / (2 * step)
    assert_allclose(function(point)[1], expected, atol=tolerance * np.abs(expected).max())
