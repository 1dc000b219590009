"""Audit: from data to findings, a record of the review, and the files."""
