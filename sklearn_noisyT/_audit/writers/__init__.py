"""From an audit's findings to files. ``outputs.write_results`` puts them on disk."""
