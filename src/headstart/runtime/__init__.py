"""Stateful controllers that run exported policies. Nothing here imports JAX."""
