"""Scoring controllers: by rollouts in an environment, or offline from a log."""
