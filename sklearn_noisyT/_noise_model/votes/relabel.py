"""Where one more vote helps most."""

import numpy as np

from ..._utils.typing import BoolArray, FloatArray, IntArray


def relabel_order(proba: FloatArray, transition: FloatArray, is_gold: BoolArray) -> IntArray:
    """Order the items by how far a vote with the pooled matrix T should lower their Brier score.

    For an item's posterior q, that is the expected rise of ``|q|^2``::

        Σ_l Σ_c (q[c] T[c, l])^2 / Σ_c q[c] T[c, l]  -  Σ_c q[c]^2

    Unlike the expected rise of accuracy, it also ranks items that one vote could not overturn.
    """
    after = (proba**2 @ transition**2 / (proba @ transition)).sum(axis=1)
    gains = after - (proba**2).sum(axis=1)
    return np.lexsort([-gains, is_gold])
