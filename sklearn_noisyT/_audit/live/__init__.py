"""The live review page: a local server around an ``Audit``."""
