"""A latent world model, and the policy and the planner that act on its latent state."""
