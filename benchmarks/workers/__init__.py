"""Measurements, each in a new process: `python -m workers.MODULE JOB ARGUMENT...` prints JSON."""
