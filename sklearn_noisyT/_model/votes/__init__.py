"""Several votes on each item: the sources' noise model, with rules beside it.

Docstrings give shapes with these letters: n items, v votes, K classes, and p pairs of an annotator
and a label. ``proba`` is the items' (n, K) posterior.
"""
