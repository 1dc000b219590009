"""Validation, array dispatch, blocks and threads, memory, persistence, and the constants."""
