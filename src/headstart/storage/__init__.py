"""File formats and the run directory. Nothing here imports JAX, and loading never runs stored code."""
