"""From files to a data set. ``inputs.read_dataset`` is the way in."""
