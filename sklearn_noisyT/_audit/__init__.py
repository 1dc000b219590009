"""``noisyt audit``: from the files that people have to a report that they can act on."""
