"""Algorithms that improve on an existing controller."""
