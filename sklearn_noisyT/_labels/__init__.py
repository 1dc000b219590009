"""Containers and algebra for labels, classes and votes, which all later parts share."""
