"""Heuristic graph search in a user's model: the graph cache, value functions and model discrepancies."""
