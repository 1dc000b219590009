"""Validation of input and parameters, shared by every estimator."""
