"""Containers and algebra for labels, classes and votes, which all later parts share."""

NO_LABEL = -1  # in place of a class's index
