"""Figures about the true classes, with intervals: shares, a model's scores, and the matrix.

``Measurement`` estimates totals over the rows, through ``intervals``. Each other module writes one
kind of figure in terms of such totals. ``predictors`` has what narrows their intervals.
"""
