"""Hyperparameter sweeps. A worker receives all that a trial reads and returns all that it writes."""
