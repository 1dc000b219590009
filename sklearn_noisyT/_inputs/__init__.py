"""Validation of what users pass in. Each error names its cause."""
