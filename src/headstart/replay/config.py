"""The options of a replay buffer."""

from headstart.core.config import Config, declare_option


class ReplayConfig(Config):
    capacity: int | None = declare_option(
        None,
        "Replay buffer size in transitions. Default: a million, or as many as fit in 0.75 GB.",
        at_least=2,
        at_most=10**8,
    )
    discount: float = declare_option(0.99, "Discount factor per step.", at_least=0, below=1)
    n_step: int = declare_option(
        3, "Number of steps whose rewards are summed before bootstrapping.", at_least=1, at_most=100
    )
    reward_limit: float = declare_option(
        0.0, "Clip each step's reward to this magnitude; 0 disables clipping.", at_least=0
    )
    priority_exponent: float = declare_option(
        0.0, "Exponent α of prioritized replay; 0 samples uniformly.", at_least=0
    )
    hindsight_ratio: float = declare_option(
        4.0,
        "In goal-conditioned environments: relabeled transitions sampled per original one.",
        key="hindsight",
        at_least=0,
    )
