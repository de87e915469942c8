"""The defaults and the preset that the algorithms of this package share."""

from typing import Any

from headstart.algorithms.online.presets import COMMON_PAPER_OPTIONS

# Overrides for `declare_group`, by group.
REPLAY_DEFAULTS: dict[str, Any] = dict(discount=0.95, n_step=1)
NORMALIZATION_DEFAULTS: dict[str, Any] = dict(reading_limit=5.0)
ACTION_NOISE_DEFAULTS: dict[str, Any] = dict(random_share=0.05)
HANDOVER_DEFAULTS: dict[str, Any] = dict(reach=0.7, handover_updates=3000)

# The learner of the reference implementation, with its four workers combined into one.
REFERENCE_OPTIONS = COMMON_PAPER_OPTIONS | dict(
    hidden=(256,) * 3, batch_size=256, learning_rate=1e-3, discount=0.98, bound_values=True,
    standardise=True, reading_limit=5, reading_floor=0.01, action_penalty=1.0, exploration_noise=0.2,
    random_share=0.3, warmup_steps=1, round_steps=100, updates_per_step=0.4, first_reach=2, reach=2,
    saturation_penalty=0, distance_cost=0, trial_episodes=100, trial_gap=1,
)  # fmt: skip
