"""An ensemble of neural plant models, which predict the next observation, the reward and termination."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.lax import stop_gradient

from headstart.core.errors import InputError
from headstart.core.expressions import Expression
from headstart.core.history import History
from headstart.core.schema import register_schema
from headstart.core.spaces import ActionSpace, Space, flatten_observation, get_observation_names, is_numeric
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics
from headstart.dynamics.base import StepOutcome, StepPrediction, Trajectories, simulate_control_law
from headstart.networks.layers import MLP, Activation, Linear, Scaler, concatenate_features

type DynamicsLoss = Literal["huber", "mse"]

# Errors beyond this many standard deviations are treated as outliers, such as setpoint changes. It
# exceeds the quantization steps of a coarse sensor, whose mean change would otherwise be underestimated.
HUBER_DELTA = 2.5
# The fraction of the logged range by which predicted observations may exceed it, so that leaving the
# range is visible in training.
RANGE_MARGIN = 0.2
# For evaluation with a reward expression, which is valid outside the range: wide enough to trip the guards.
EVALUATION_RANGE_MARGIN = 0.4


class ObservationPrediction(NamedTuple):
    """One step in the user's units, with the leading axes (member, batch)."""

    next_obs: Array
    reward: Array
    survival: Array  # The probability that the step does not terminate the episode.
    failure: Array  # The probability that it terminates the episode with a failure.


@register_schema("dynamics.ensemble", keys={"reward_expression": "reward_formula"})
class Ensemble(eqx.Module):
    """A `DynamicsModel` with independent members, whose state is the standardized observation.

    A member predicts the change of the state as a linear map plus a network. Weight decay applies
    only to the network, so with few or noisy transitions the model becomes linear. A second network
    predicts the reward and termination. Predictions are clipped near the logged ranges, beyond
    which a policy would exploit them.
    """

    linear: Linear
    dynamics_network: MLP
    outcome_network: MLP
    state_scaler: Scaler
    change_scaler: Scaler  # Of the change of the standardized observation, without its history.
    action_scaler: Scaler
    reward_scaler: Scaler
    state_bounds: Any
    reward_bounds: Any
    transition_count: Any
    observation_space: Space = eqx.field(static=True)
    history: History | None = eqx.field(static=True)
    input_mask: tuple[bool, ...] = eqx.field(static=True)  # False for setpoints: they don't affect the plant.
    action_space: ActionSpace = eqx.field(static=True)
    reward_expression: Expression | None = eqx.field(static=True)
    has_terminations: bool = eqx.field(static=True)
    has_failures: bool = eqx.field(static=True)
    lacks_terminal_obs: bool = eqx.field(static=True)
    action_repeat: int = eqx.field(static=True)

    def __init__(
        self,
        task: TaskSpec,
        member_count: int,
        hidden_sizes: Sequence[int],
        activation: Activation,
        rng: np.random.Generator,
        is_for_evaluation: bool = False,
    ) -> None:
        """A reward expression replaces the learned reward if it is differentiable, or `is_for_evaluation`."""
        statistics, names = task.statistics, get_observation_names(task.observation_space)
        if not is_numeric(task.observation_space) or statistics.reward is None:
            raise InputError(
                "A plant model needs a reward and continuous observations, not images or discrete values. "
                "`bc` and the value-based methods accept those."
            )
        self.observation_space, self.action_space = task.observation_space, task.action_space
        self.history = task.history
        self.input_mask = tuple(name not in task.setpoints for name in names)
        self.has_terminations, self.has_failures = statistics.has_terminations, statistics.has_failures
        self.lacks_terminal_obs = statistics.lacks_terminal_obs
        self.action_repeat = task.steps_per_period
        expression = task.reward_expression
        self.reward_expression = (
            expression if expression and (expression.is_differentiable or is_for_evaluation) else None
        )
        self.transition_count = np.asarray(statistics.transition_count, np.float32)

        self.state_scaler = Scaler.from_statistics(*statistics.obs.values())
        self.action_scaler = Scaler.from_statistics(statistics.action)
        self.reward_scaler = Scaler(statistics.reward.mean, np.asarray(statistics.reward_scale, np.float32))
        inverse_std = 1 / np.where(self.state_scaler.std > 0, self.state_scaler.std, np.inf)
        endogenous_mask = np.array([name not in task.exogenous for name in names])
        predicted_size = len(task.history.endogenous_mask) if task.history else len(names)
        self.change_scaler = jax.tree.map(
            lambda moment: (moment * inverse_std * endogenous_mask)[:predicted_size],
            Scaler.from_statistics(*statistics.obs_difference.values()),
        )
        obs_bounds = np.hstack([(columns.low, columns.high) for columns in statistics.obs.values()])
        margin = EVALUATION_RANGE_MARGIN if is_for_evaluation and self.reward_expression else RANGE_MARGIN
        widened_bounds = obs_bounds + margin * (obs_bounds - obs_bounds[::-1])
        self.state_bounds = (widened_bounds - self.state_scaler.mean) * inverse_std
        self.reward_bounds = np.stack([statistics.reward.low, statistics.reward.high])

        input_size = len(names) + task.action_space.size
        dynamics_sizes = [input_size, *hidden_sizes, predicted_size]
        outcome_size = 3 if self.has_failures else 2
        outcome_sizes = [2 * predicted_size + task.action_space.size, *hidden_sizes, outcome_size]
        self.linear = Linear(input_size, predicted_size, rng, gain=0.1, member_count=member_count)
        self.dynamics_network = MLP(dynamics_sizes, activation, rng, member_count=member_count)
        self.outcome_network = MLP(outcome_sizes, activation, rng, member_count=member_count)

    @property
    def member_count(self) -> int:
        return len(self.linear.weight)

    def predict(self, obs: Any, action: Any) -> ObservationPrediction:
        """Predict one control period from a batch of observations and actions in the user's units."""
        features = self.action_space.compute_features(self.action_space.encode_action(jnp.asarray(action)))
        features = jnp.broadcast_to(features, (self.member_count, *features.shape))
        step = self.rollout(self.encode_observation(obs), lambda state, step_index: features, horizon=1)
        next_obs = self.decode_observation(step.next_state[0])
        return ObservationPrediction(next_obs, step.reward[0], step.survival[0], step.failure[0])

    def rollout(self, start: Array, act: Callable[[Array, Array], Array], horizon: int) -> Trajectories:
        """Simulate `act(state, step_index)` in every member from the standardized states `start`."""
        return simulate_control_law(
            self, lambda _, state, step_index: (None, act(state, step_index)), start, horizon
        )

    def encode_observation(self, obs: Any) -> Array:
        return self.state_scaler(flatten_observation(self.observation_space, obs, jnp))

    def decode_observation(self, state: Array) -> Array:
        return self.state_scaler.denormalize_values(state)

    def select_features(self, state: Array) -> Array:
        """Return the standardized observation with which the state of a larger model begins."""
        return state[..., : self.state_scaler.std.size]

    def drop_history(self, state: Any) -> Any:
        """Return the leading columns of a state or flat observation, which describe the current step."""
        return state[..., : self.change_scaler.std.size]

    def predict_change(self, state: Array, action: Array) -> Array:
        """Return the unclipped change of `drop_history(state)` over one model step."""
        return self.change_scaler.denormalize_values(self._predict_standardized_change(state, action))

    def predict_next_state(self, state: Array, action: Array, disturbance: Array | float = 0) -> Array:
        """Advance one model step. `disturbance` is added to the state's columns before the history."""
        return self.apply_change(state, action, self.predict_change(state, action), disturbance)

    def apply_change(self, state: Array, action: Array, change: Array, disturbance: Array | float) -> Array:
        """Return the state after `change` to `drop_history(state)`, clipped, and with its history shifted."""
        unclipped = self.drop_history(state) + change + disturbance
        next_values = unclipped.clip(*self.drop_history(self.state_bounds))
        if self.history is None:
            return next_values
        size = next_values.shape[-1]
        difference = (next_values - self.drop_history(state)) * self.drop_history(self.state_scaler.std)
        history_scaler = Scaler(self.state_scaler.mean[size:], self.state_scaler.std[size:])
        history_vector = history_scaler.denormalize_values(state[..., size:])
        next_history_vector = self.history.push_step(history_vector, difference, action, jnp)
        return concatenate_features(next_values, history_scaler(next_history_vector))

    def predict_outcome(self, state: Array, action: Array, next_state: Array) -> StepOutcome:
        standardized_reward, *logits = self._apply_outcome_network(state, action, next_state)
        survival, failure = jnp.ones_like(standardized_reward), jnp.zeros_like(standardized_reward)
        if self.has_terminations:
            survival = jax.nn.sigmoid(-logits[0]) ** self.action_repeat
        if self.has_failures:
            failure = (1 - survival) * jax.nn.sigmoid(logits[1])
        if self.reward_expression is None:
            reward = self.reward_scaler.denormalize_values(standardized_reward).clip(*self.reward_bounds)
            return StepOutcome(reward, survival, failure)

        names = [*get_observation_names(self.observation_space), *self.action_space.names]
        row = concatenate_features(
            self.decode_observation(next_state), self.action_space.decode_features(action)
        )
        reward = self.reward_expression.compute_value(
            {name: row[..., i] for i, name in enumerate(names)}, jnp
        )
        return StepOutcome(jnp.broadcast_to(reward, survival.shape), survival, failure)

    def predict_step(self, state: Array, action: Array, disturbance: Array | float = 0) -> StepPrediction:
        next_state = self.predict_next_state(state, action, disturbance)
        return StepPrediction(next_state, *self.predict_outcome(state, action, next_state))

    def compute_disagreement(self, trajectories: Trajectories) -> Array:
        """Return the geometric mean of the std across members, in standard deviations of the observations."""
        variance = self.drop_history(trajectories.next_state).var(1, ddof=1).mean(-1)
        return jnp.exp(jnp.log(variance + 1e-12).mean() / 2)

    def compute_loss(
        self, batch: Transition, loss_type: DynamicsLoss = "huber", weight_decay: float = 0
    ) -> tuple[Array, Metrics]:
        """Return the total loss and its terms. `batch` has the axes (member, row): one batch per member."""
        state, next_state = self.encode_observation(batch.obs), self.encode_observation(batch.next_obs)
        action = self.action_space.compute_features(batch.action)
        change = self._predict_standardized_change(state, action)
        error = change - self.change_scaler(self.drop_history(next_state - state))
        if self.history is not None:
            error = error * batch.has_full_history[..., None]
        if self.lacks_terminal_obs:
            error = error * (1 - batch.terminated[..., None])
            # Use the prediction in every row, or the outcome network would learn to detect the placeholder.
            next_state = stop_gradient(
                self.drop_history(state) + self.change_scaler.denormalize_values(change)
            )
        reward, *logits = self._apply_outcome_network(state, action, next_state)
        assert reward.shape == batch.reward.shape == batch.terminated.shape

        error_costs = 2 * optax.huber_loss(error, delta=HUBER_DELTA) if loss_type == "huber" else error**2
        losses = {"dynamics_loss": jnp.mean(error_costs)}
        if self.reward_expression is None:
            losses["reward_loss"] = jnp.mean((reward - self.reward_scaler(batch.reward)) ** 2)
        if self.has_terminations:
            losses["end_loss"] = optax.sigmoid_binary_cross_entropy(logits[0], batch.terminated).mean()
        if self.has_failures:  # Conditional on termination.
            failure_losses = optax.sigmoid_binary_cross_entropy(logits[1], batch.failed)
            losses["failure_loss"] = jnp.mean(batch.terminated * failure_losses)
        # A Gaussian prior on the weights, which counts for more with fewer and noisier transitions.
        layers = self.dynamics_network.layers
        squared_norm = sum(jnp.sum(layer.weight**2) for layer in layers) / self.member_count
        prior = weight_decay * squared_norm * stop_gradient(losses["dynamics_loss"] / self.transition_count)
        return sum(losses.values(), prior), losses

    def _predict_standardized_change(self, state: Array, action: Array) -> Array:
        masked_state = state * np.array(self.input_mask, np.float32)
        inputs = concatenate_features(masked_state, self.action_scaler(action))
        return self.linear(inputs) + self.dynamics_network(inputs)

    def _apply_outcome_network(self, state: Array, action: Array, next_state: Array) -> tuple[Array, ...]:
        """Return the standardized reward, the termination logit and, if `has_failures`, the failure logit."""
        inputs = concatenate_features(
            self.drop_history(state), self.action_scaler(action), self.drop_history(next_state)
        )
        return jnp.unstack(self.outcome_network(inputs), axis=-1)
