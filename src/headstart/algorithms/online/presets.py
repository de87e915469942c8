"""Options that several presets of the off-policy algorithms share."""

from typing import Any

from headstart.networks.optimizer import CONSTANT_RATE_ADAM

COMMON_PAPER_OPTIONS: dict[str, Any] = dict(
    activation="relu", layer_norm=False, standardise=False, reading_limit=0, reward_scale=1.0, n_step=1,
    bound_values=False, averaging=0, target_rate=0.005, updates_per_step=1, round_steps=1,
    policy_updates=1_000_000, **CONSTANT_RATE_ADAM,
)  # fmt: skip
# The Q-ensembles of the reference implementation.
Q_ENSEMBLE_OPTIONS = dict(heads=2, max_gradient=1.0, loss="squared", batch_size=32, dueling=False)
