"""The space in which rows are compared, their duplicates, and the neighbour searches."""
