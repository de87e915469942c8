"""Executing runs and publishing their results: single runs, several seeds, sweeps and comparisons."""
