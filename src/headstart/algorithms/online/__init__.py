"""Algorithms that learn while they interact with an environment."""
