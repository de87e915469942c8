"""Processes: collectives for one distributed learner, and executors for independent runs."""
