"""Identification of plant models from open-loop and closed-loop recordings."""
