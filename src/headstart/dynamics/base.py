"""The interface of a plant model, and closed-loop simulation in any model that implements it."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array

from headstart.core.spaces import ActionSpace, Space, unflatten_observation
from headstart.policies.base import Policy

# (controller state, model state, step index) -> (next controller state, action features)
type ControlLaw = Callable[[Any, Array, Array], tuple[Any, Array]]


class StepOutcome(NamedTuple):
    """The reward and the termination probabilities of a step, each with the shape (member, batch)."""

    reward: Array  # In the log's units.
    survival: Array  # The probability that the step does not terminate the episode.
    failure: Array  # The probability that it terminates the episode with a failure.


class StepPrediction(NamedTuple):
    """The next state, with the shape (member, batch, state), and the fields of `StepOutcome`."""

    next_state: Array
    reward: Array
    survival: Array
    failure: Array


class Trajectories(NamedTuple):
    """Simulated steps, with the leading axes (time, member, batch). `action` holds action features."""

    state: Array
    action: Array
    next_state: Array
    reward: Array
    survival: Array
    failure: Array

    def compute_reach_probability(self) -> Array:
        """Return the probability that the episode has not terminated before each step."""
        return jnp.cumprod(jnp.concatenate([jnp.ones_like(self.survival[:1]), self.survival[:-1]]), 0)


class DynamicsModel(Protocol):
    """A discrete-time plant model: a pytree with pure, differentiable methods.

    The state is a vector in the model's own coordinates. Actions are features of the action space:
    in [-1, 1] if continuous, one-hot if discrete. Predictions take and return arrays with the
    leading axes (member, batch); the differences between members express the model's uncertainty.
    """

    @property
    def member_count(self) -> int: ...

    @property
    def action_repeat(self) -> int:
        """The number of model steps per control period."""

    @property
    def observation_space(self) -> Space: ...

    @property
    def action_space(self) -> ActionSpace: ...

    def encode_observation(self, obs: Any) -> Array:
        """Return the state for an observation in the user's units, with any leading axes."""

    def decode_observation(self, state: Array) -> Array:
        """Return the flattened observation of a state, in the user's units."""

    def predict_next_state(self, state: Array, action: Array, disturbance: Array | float = 0) -> Array:
        """Advance one model step. `disturbance` is additive process noise, in the state's units."""

    def predict_outcome(self, state: Array, action: Array, next_state: Array) -> StepOutcome:
        """Return the outcome of the control period whose last model step is `state` to `next_state`."""

    def predict_step(self, state: Array, action: Array, disturbance: Array | float = 0) -> StepPrediction:
        """Combine `predict_next_state` and `predict_outcome`."""


def simulate_control_law(
    model: DynamicsModel,
    control_law: ControlLaw,
    initial_states: Array,
    horizon: int,
    controller_state: Any = None,
) -> Trajectories:
    """Simulate `horizon` control periods from `initial_states` of shape (batch, state), in every member.

    `control_law` works in the model's coordinates, on the leading axes (member, batch), starting
    from `controller_state`. The result is differentiable with respect to what it closes over.
    """
    member_count = model.member_count

    def simulate_period(carry: tuple[Any, Array], step_index: Array) -> tuple[Any, Any]:
        controller_state, state = carry
        controller_state, action = control_law(controller_state, state, step_index)
        last_state = state
        if model.action_repeat > 1:
            last_state = jax.lax.fori_loop(
                1, model.action_repeat, lambda _, current: model.predict_next_state(current, action), state
            )
        next_state = model.predict_next_state(last_state, action)
        return (controller_state, next_state), (state, last_state, action, next_state)

    def merge_time_into_batch(array: Array) -> Array:
        return array.swapaxes(0, 1).reshape(member_count, -1, array.shape[-1])

    initial_carry = controller_state, jnp.broadcast_to(initial_states, (member_count, *initial_states.shape))
    _, steps = jax.lax.scan(simulate_period, initial_carry, jnp.arange(horizon))
    states, last_states, actions, next_states = steps
    # Outcomes do not feed back into the state, so all steps are evaluated in one batch.
    outcome = model.predict_outcome(*map(merge_time_into_batch, (last_states, actions, next_states)))
    outcomes_by_time = (array.reshape(member_count, horizon, -1).swapaxes(0, 1) for array in outcome)
    return Trajectories(states, actions, next_states, *outcomes_by_time)


def simulate_policy(
    model: DynamicsModel, policy: Policy, initial_states: Array, horizon: int
) -> Trajectories:
    """Simulate the deterministic `policy`, from a zero policy state, on the model's observations."""
    action_space = model.action_space

    def compute_action_features(policy_state: Array, flat_obs: Array) -> tuple[Array, Array]:
        obs = unflatten_observation(model.observation_space, flat_obs)
        policy_state, action = policy.compute_action(policy_state, obs, None)
        return policy_state, action_space.compute_features(action_space.encode_action(action))

    def apply_policy(policy_states: Array, states: Array, step_index: Array) -> tuple[Array, Array]:
        return jax.vmap(jax.vmap(compute_action_features))(policy_states, model.decode_observation(states))

    policy_states = jnp.zeros((model.member_count, len(initial_states), policy.state_size))
    return simulate_control_law(model, apply_policy, initial_states, horizon, policy_states)
