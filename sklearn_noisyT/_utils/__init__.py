"""Array dispatch, blocks and threads, memory and files. Nothing here knows about labels."""
