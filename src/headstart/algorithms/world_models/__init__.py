"""Algorithms that learn a latent dynamics model, and a policy on its latent state."""
