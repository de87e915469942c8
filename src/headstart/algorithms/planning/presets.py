"""Published options that the presets of several planners share."""

from typing import Any

from headstart.networks.optimizer import CONSTANT_RATE_ADAM

# Vemula et al. 2020 (arXiv 2003.04394).
PAPER_VALUE_NETWORK: dict[str, Any] = CONSTANT_RATE_ADAM | dict(
    hidden=(64,) * 3, learning_rate=1e-3, weight_decay=0.01, batch_size=64, hindsight=4,
    capacity=1_000_000, input_floor=0.01, input_limit=0, value_unit=1, residual_limit=50,
)  # fmt: skip
PAPER_REAL_TIME = PAPER_VALUE_NETWORK | dict(
    expansions=5, remember=False, heuristic_weight=1, rehearsals=5, rehearsal_steps=3
)
PAPER_ARM: dict[str, Any] = dict(
    values="kernel", expansions=10, kernel_width=10**0.5, ridge=1, remember=False, batch_size=32,
    rehearsal_steps=1,
)  # fmt: skip
PAPER_EPISODIC = PAPER_VALUE_NETWORK | dict(
    hidden=(256,) * 3, batch_size=256, target_rate=0.1, epochs=50, cycles=50, cycle_episodes=2,
    cycle_updates=40, test_episodes=50,
)  # fmt: skip
