"""Algorithms that reach a goal by searching a model that may be inaccurate."""
