"""Training in an environment: the agent, the collectors that step environments, and the trainer."""
