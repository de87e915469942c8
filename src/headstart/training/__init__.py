"""The lifecycle of a run: its configuration, the trainers, checkpoints and results."""
