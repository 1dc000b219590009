"""High-order consensus and its refinement, as plain functions on arrays."""
