"""Verified labels: which rows to check, how they correct the posterior, and what they prove."""
