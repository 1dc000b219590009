"""Warnings that this package issues."""

__all__ = ["UnreliableEstimateWarning"]


class UnreliableEstimateWarning(UserWarning):
    """The data gives reason to doubt an estimate; the message lists each reason."""
