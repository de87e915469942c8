"""Runs of the planning algorithms: episodes on the real system, and storing what they learn."""
