"""`auto` in an environment: the most sample-efficient algorithm, whatever its computing cost."""

from typing import Any

from headstart.algorithms.auto import Auto
from headstart.algorithms.online.base import OnlineAlgorithm
from headstart.algorithms.online.dqn import DQN
from headstart.algorithms.online.sac import SAC
from headstart.algorithms.residual.residual import Residual
from headstart.core.errors import InputError
from headstart.core.spaces import ActionKind, is_numeric
from headstart.training.online.task import OnlineTask

CONTINUOUS_OPTIONS: dict[str, Any] = dict(
    updates_per_step=10, warmup_steps=100, hidden=(64, 64), learning_rate=3e-3, target_rate=0.05,
    temperature=0.02, target_entropy=0,
)  # fmt: skip
DISCRETE_OPTIONS: dict[str, Any] = dict(updates_per_step=4, warmup_steps=200, epsilon_span=2000)
MODEL_ROLLOUT_OPTIONS: dict[str, Any] = dict(imagined=128, batch_size=64)
IMAGE_OPTIONS: dict[str, Any] = dict(updates_per_step=1)


def select_online_algorithm(auto: Auto, task: OnlineTask) -> OnlineAlgorithm[Any]:
    """Select many updates per step and, for numeric observations, rollouts in learned models."""
    if auto.candidates:
        raise InputError(
            "--candidates are for a log. In an environment, --start-with names the offline method."
        )
    if task.external_inputs.has_controller:
        return Residual(**auto.get_network_options())
    options = MODEL_ROLLOUT_OPTIONS if is_numeric(task.augmenter.augmented_space) else IMAGE_OPTIONS
    options = options | auto.get_network_options()
    if task.action_space.kind is ActionKind.CONTINUOUS:
        return SAC(**CONTINUOUS_OPTIONS | options)
    return DQN(**DISCRETE_OPTIONS | options)
