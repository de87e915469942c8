"""Options, critics and the critic update that the offline temporal-difference algorithms share."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from jax import Array

from headstart.core.config import Config, declare_option
from headstart.core.spaces import ActionKind
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, TrainingPhase, UpdateStep
from headstart.networks.critics import CriticEnsemble, update_critics
from headstart.networks.encoders import ObservationEncoder
from headstart.networks.layers import MLP, Activation, Scaler
from headstart.networks.optimizer import CONSTANT_RATE_ADAM, TrainState
from headstart.networks.returns import VALUE_SCALE_STEPS, ReturnScaler

# The options that the algorithms' papers have in common.
COMMON_PAPER_OPTIONS: dict[str, Any] = dict(
    hidden=(256, 256), activation="relu", layer_norm=False, batch_size=256, policy_updates=1_000_000,
    learning_rate=3e-4, target_rate=0.005, reward_scale=1.0, **CONSTANT_RATE_ADAM,
)  # fmt: skip
SCALED_RETURN_RANGE = 1000  # The range of episode returns under `--reward-scale returns`.


class ValueLearningConfig(Config):
    """Options of temporal-difference learning from a log."""

    hidden_sizes: tuple[int, ...] = declare_option(
        (64, 64), "Hidden layer sizes.", key="hidden", is_common=True, at_least=1
    )
    activation: Activation = declare_option("silu", "Activation function of every network.")
    layer_norm: bool = declare_option(True, "Apply layer normalization in the value networks.")
    batch_size: int = declare_option(256, "Transitions per update.", is_common=True, at_least=1)
    update_count: int = declare_option(
        20_000,
        "Planned updates in the policy phase; also the length of its schedule.",
        key="policy_updates",
        is_common=True,
        at_least=1,
    )
    learning_rate: float = declare_option(3e-3, "Peak learning rate.", is_common=True, above=0)
    critic_learning_rate: float | None = declare_option(
        None, "Peak learning rate of the value networks, if it differs from --learning-rate.", above=0
    )
    discount: float = declare_option(0.99, "Discount factor per step.", is_common=True, at_least=0, below=1)
    target_rate: float = declare_option(0.05, "Polyak rate of the target networks.", above=0, at_most=1)
    reward_scale: Literal["auto", "returns"] | float = declare_option(
        "auto",
        "Factor on the rewards. auto standardizes them; returns scales episode returns to a range of 1000.",
        "auto|returns|N",
        above=0,
    )

    @property
    def effective_critic_learning_rate(self) -> float:
        return self.critic_learning_rate or self.learning_rate

    def create_policy_phase[State](
        self, update_state: Callable[[State, Transition, UpdateStep, Array], tuple[State, Metrics]]
    ) -> TrainingPhase[State]:
        return TrainingPhase("policy", self.update_count, (self.batch_size,), update_state)

    def create_return_scaler(self, task: TaskSpec) -> ReturnScaler:
        statistics = task.statistics
        if not isinstance(self.reward_scale, str):
            reward_scale = self.reward_scale
        elif self.reward_scale == "returns" and statistics.return_range > 0:
            reward_scale = SCALED_RETURN_RANGE / statistics.return_range
        else:
            reward_scale = 1 / statistics.reward_scale
        return ReturnScaler.from_statistics(statistics, reward_scale, self.discount)

    def create_value_scaler(self, task: TaskSpec) -> Scaler:
        """Return the scaler from network outputs to values.

        With standardized rewards, an output of 0 is the return of the mean reward.
        """
        if self.reward_scale != "auto":
            return Scaler(np.zeros((), np.float32), np.ones((), np.float32))
        assert task.statistics.reward is not None
        mean_return = task.statistics.reward.mean / task.statistics.reward_scale / (1 - self.discount)
        return Scaler(np.asarray(mean_return, np.float32), np.asarray(VALUE_SCALE_STEPS, np.float32))

    def create_twin_critics(self, task: TaskSpec, rng: np.random.Generator) -> CriticEnsemble:
        """Create two Q-functions on one encoder."""
        encoder, action_size = ObservationEncoder(task, rng), task.action_space.size
        value_scaler = self.create_value_scaler(task)
        match task.action_space.kind:
            case ActionKind.CONTINUOUS:
                network = self._create_heads(encoder.output_size + action_size, 1, 2, rng)
                action_scaler = Scaler.from_statistics(task.statistics.action)
                return CriticEnsemble(encoder, network, value_scaler, action_scaler)
            case ActionKind.DISCRETE:
                network = self._create_heads(encoder.output_size, action_size, 2, rng)
                return CriticEnsemble(encoder, network, value_scaler, has_discrete_actions=True)

    def create_state_value_network(self, task: TaskSpec, rng: np.random.Generator) -> CriticEnsemble:
        """Create a state-value function, as an ensemble with one head."""
        encoder = ObservationEncoder(task, rng)
        network = self._create_heads(encoder.output_size, 1, 1, rng)
        return CriticEnsemble(encoder, network, self.create_value_scaler(task))

    def _create_heads(
        self, input_size: int, output_size: int, head_count: int, rng: np.random.Generator
    ) -> MLP:
        layer_sizes = [input_size, *self.hidden_sizes, output_size]
        return MLP(
            layer_sizes, self.activation, rng, 0.1, member_count=head_count, layer_norm=self.layer_norm
        )


def update_critics_on_log(
    critics: TrainState[CriticEnsemble],
    return_scaler: ReturnScaler,
    batch: Transition,
    next_value: Array,
    step: UpdateStep,
) -> tuple[TrainState[CriticEnsemble], Metrics]:
    """Call `update_critics` with the one-step target of logged transitions, and with divergence metrics."""
    return update_critics(
        critics,
        batch.obs,
        batch.action,
        return_scaler.compute_target(batch, next_value),
        step,
        compute_metrics=lambda values, _: return_scaler.compute_value_metrics(values),
    )
