"""Cleaning to a target: the labels to use, the errors left in them, their proof, and what to ask.

A row's *guess* is the label that it has, or would have, without its own answer. Its *doubt* is the
model's chance that the guess is wrong. doc/method.rst gives an overview.
"""
