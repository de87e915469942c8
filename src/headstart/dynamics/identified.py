"""An identified plant as a `DynamicsModel`, on which a policy can be trained."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.errors import InputError
from headstart.core.history import History
from headstart.core.names import format_names
from headstart.core.schema import register_schema
from headstart.core.spaces import ActionSpace, Space
from headstart.data.log import Log
from headstart.dynamics.base import StepOutcome, StepPrediction
from headstart.dynamics.ensemble import Ensemble
from headstart.dynamics.identification.identify import identify_plant
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.plant_log import assign_signal_roles, create_recordings, get_row_period
from headstart.dynamics.identification.simulator import select_simulator
from headstart.dynamics.plants import LinearPlants, NonlinearPlant, PlantSimulator

RECOMMENDED_EXTRA_STEPS = 4  # of history beyond the dead time, from which the lags' state is estimated


@register_schema("dynamics.identified_plant")
class IdentifiedPlant(eqx.Module):
    """A simulator, and the columns of an observation that it reads and predicts."""

    simulator: PlantSimulator
    output_indices: tuple[int, ...] = eqx.field(static=True)
    disturbance_indices: tuple[int, ...] = eqx.field(static=True)


class IdentifiedDynamics(eqx.Module):
    """A `DynamicsModel` whose state is the ensemble's state, followed by the plant's hidden state.

    The plant predicts the outputs, and exogenous observations stay constant. The ensemble supplies the
    standardization, the history, the reward and the termination.
    """

    ensemble: Ensemble
    plant: IdentifiedPlant

    @property
    def member_count(self) -> int:
        return self.ensemble.member_count

    @property
    def action_repeat(self) -> int:
        return self.ensemble.action_repeat

    @property
    def observation_space(self) -> Space:
        return self.ensemble.observation_space

    @property
    def action_space(self) -> ActionSpace:
        return self.ensemble.action_space

    def encode_observation(self, obs: Any) -> Array:
        """The hidden state is estimated from the history that ends the observation."""
        features = self.ensemble.encode_observation(obs)
        estimate_states = jnp.vectorize(self._estimate_hidden_state, signature="(n)->(m)")
        return jnp.concatenate([features, estimate_states(self.ensemble.decode_observation(features))], -1)

    def decode_observation(self, state: Array) -> Array:
        return self.ensemble.decode_observation(self.ensemble.select_features(state))

    def predict_next_state(self, state: Array, action: Array, disturbance: Array | float = 0) -> Array:
        """`disturbance` is added to the standardized observations, and leaves the hidden state unchanged."""
        ensemble, plant = self.ensemble, self.plant
        features, observations = ensemble.select_features(state), self.decode_observation(state)
        disturbances = observations[..., np.array(plant.disturbance_indices, int)]
        inputs = jnp.concatenate([self.action_space.decode_features(action), disturbances], -1)
        hidden_state, outputs = plant.simulator.advance_state(state[..., features.shape[-1] :], inputs)
        next_observations = observations.at[..., np.array(plant.output_indices)].set(outputs)
        change = ensemble.drop_history(ensemble.state_scaler(next_observations) - features)
        return jnp.concatenate(
            [ensemble.apply_change(features, action, change, disturbance), hidden_state], -1
        )

    def predict_outcome(self, state: Array, action: Array, next_state: Array) -> StepOutcome:
        select_features = self.ensemble.select_features
        return self.ensemble.predict_outcome(select_features(state), action, select_features(next_state))

    def predict_step(self, state: Array, action: Array, disturbance: Array | float = 0) -> StepPrediction:
        next_state = self.predict_next_state(state, action, disturbance)
        return StepPrediction(next_state, *self.predict_outcome(state, action, next_state))

    def _estimate_hidden_state(self, flat_obs: Array) -> Array:
        history, current = self.ensemble.history, self.ensemble.drop_history(flat_obs)
        assert history is not None
        step_count, vector = min(history.lengths), flat_obs[len(current) :]
        differences = vector[: history.differences_size].reshape(-1, len(current))[:step_count]
        observations = jnp.vstack([current, current - differences.cumsum(0)])[::-1]
        features = vector[history.differences_size :].reshape(history.lengths[1], -1)[:step_count]
        actions = self.action_space.decode_features(jnp.vstack([features[0], features])[::-1])
        inputs = jnp.hstack([actions, observations[:, np.array(self.plant.disturbance_indices, int)]])
        outputs = observations[:, np.array(self.plant.output_indices)]
        return jax.lax.stop_gradient(self.plant.simulator.estimate_state(outputs, inputs))


def identify_dynamics(log: Log, history: History | None, member_count: int, seed: int) -> IdentifiedPlant:
    """Return `member_count` plausible linear models, or the nonlinear model if it simulates `log` better.

    `log` has no history. `history` is that of the policy's observations, and must cover the dead time.
    """
    roles, period = assign_signal_roles(log), get_row_period(log)
    recordings = create_recordings(log, roles)
    result = identify_plant(recordings, period)
    if not result.is_identifiable:
        names = [roles.action_names[test.action_index] for test in result.proposed_tests]
        raise InputError(
            f"--dynamics identified: the log does not determine the effect of {format_names(names)}. "
            "`headstart identify` proposes a step test."
        )
    dead_time = max(channel.dead_time for row in result.model.action_channels for channel in row)
    step_count, min_step_count = min(history.lengths) if history else 0, math.floor(dead_time / period) + 1
    if step_count < min_step_count:
        raise InputError(
            f"--dynamics identified needs a --history of at least {min_step_count} steps, to cover the dead "
            f"time; got {step_count}. Give --history {min_step_count + RECOMMENDED_EXTRA_STEPS}."
        )
    model = select_simulator(result, recordings, seed)
    simulator: PlantSimulator
    if isinstance(model, LinearPlantModel):
        # The closed-loop evaluation draws its models with odd seeds, so it never sees these.
        simulator = LinearPlants(result.sample_models(member_count, 2 * seed), step_count + 1)
    else:
        simulator = NonlinearPlant(model)
    return IdentifiedPlant(
        simulator,
        output_indices=tuple(map(roles.observation_names.index, roles.output_names)),
        disturbance_indices=tuple(map(roles.observation_names.index, roles.disturbance_names)),
    )
