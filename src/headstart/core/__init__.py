"""Types and interfaces that every package shares. Nothing here imports JAX."""
