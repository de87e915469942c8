"""A nonlinear plant model in JAX: each channel is a chain of two nonlinear lags and an integrator.

With every nonlinear parameter at zero, a chain approximates the linear channel that it starts from. The
nonlinear terms are those that plants commonly have: curved flows, levels that saturate and overflow into
the next stage, and friction. A small network adds what they miss. Importing this module imports JAX.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from headstart.core.schema import register_schema
from headstart.dynamics.identification.recording import convert_simulation_arguments
from headstart.dynamics.identification.valve import ValveModel
from headstart.dynamics.transfer_function import FloatArray

STAGE_COUNT = 3
# Quadratic terms become linear beyond this many deviations, so that extrapolation stays tame.
MAX_CURVED_DEVIATION = 3.0
STATE_ITERATION_COUNT = 8
# Friction reverses over this fraction of the velocity's deviation, which keeps its gradient informative.
FRICTION_WIDTH = 0.02

# Arrays by name; most are [channel_count] or [channel_count, stage]. `nonlinear_start` lists them.
type Parameters = Mapping[str, Array]


def compute_bend(values: Array) -> Array:
    """Return values² / 2 near zero, continued linearly."""
    clipped = jnp.clip(values, -MAX_CURVED_DEVIATION, MAX_CURVED_DEVIATION)
    return clipped * (values - clipped / 2)


def advance_stages(parameters: Parameters, stages: Array, taps: Array) -> Array:
    """Return the next `stages`, [channel_count, 3], for the delayed inputs `taps`, [channel_count, 2]."""
    p = parameters
    value = taps[:, 0] + p["delay_fraction"] * (taps[:, 1] - taps[:, 0])
    inflow = value + p["input_bias"] + p["input_curvature"] * compute_bend(value)
    features = jnp.concatenate([(stages[:, :2] / p["stage_scales"][:, :2]).ravel(), value])
    hidden = jnp.tanh(p["hidden_weights"] @ features + p["hidden_biases"])
    corrections = (p["output_weights"] @ hidden).reshape(-1, 2)
    updated = []
    for index in range(2):
        level, scale = stages[:, index], p["stage_scales"][:, index]
        rate = jax.nn.sigmoid(p["rate_logits"][:, index])
        outflow = level + scale * p["outflow_curvature"][:, index] * compute_bend(level / scale)
        if index == 1:  # a velocity, if the integrator follows
            direction = jnp.tanh(level / (FRICTION_WIDTH * scale))
            outflow += (
                direction * (p["friction"] + p["friction_asymmetry"] * level) + p["feedback"] * stages[:, 2]
            )
        unlimited = level + rate * (inflow - outflow + corrections[:, index])
        limited = jnp.clip(unlimited, p["lower_limits"][:, index], p["upper_limits"][:, index])
        updated.append(limited)
        mean = (level + limited) / 2
        inflow = mean + scale * p["transfer_curvature"][:, index] * compute_bend(mean / scale)
        if index == 0:
            inflow += p["overflow_fraction"] * jnp.maximum(unlimited - limited, 0) / rate
    return jnp.stack([*updated, stages[:, 2] + p["integrator_rates"] * inflow], axis=1)


def read_outputs(parameters: Parameters, stages: Array) -> Array:
    """Return the normalized outputs, [output_count]."""
    p = parameters
    contributions = p["gains"] * ((p["readout"] + p["leads"][:, None] * p["lead_readout"]) * stages).sum(
        axis=1
    )
    return p["output_map"] @ contributions + p["output_bias"]


def simulate_stages(parameters: Parameters, stages: Array, taps: Array) -> tuple[Array, Array]:
    """Return each row's normalized outputs and stages, for `taps`, [step_count, channel_count, 2]."""

    def advance_row(stages: Array, row_taps: Array) -> tuple[Array, Array]:
        return advance_stages(parameters, stages, row_taps), stages

    trajectory = jax.lax.scan(advance_row, stages, taps)[1]
    return jax.vmap(partial(read_outputs, parameters))(trajectory), trajectory


def compute_resting_stages(parameters: Parameters, outputs: Array, taps: Array) -> Array:
    """Return a prior for the stages: lags at the input's level, and integrators at the output's."""
    p, value = parameters, taps[:, 0]
    is_integrating = p["readout"][:, 2] * (1 - p["feedback"])
    stages = value[:, None] * jnp.stack([1 - is_integrating, p["readout"][:, 1], p["feedback"]], axis=1)
    shares = (outputs - read_outputs(p, stages)) / jnp.maximum(p["output_map"] @ is_integrating, 1)
    return stages.at[:, 2].add(is_integrating * (shares @ p["output_map"]) / p["gains"])


@jax.jit
def estimate_initial_stages(parameters: Parameters, outputs: Array, taps: Array) -> Array:
    """Return the most probable stages at the first of k rows, by Gauss–Newton with a line search."""
    prior, scales = compute_resting_stages(parameters, outputs[0], taps[0]), parameters["stage_scales"]

    def compute_residuals(offsets: Array) -> Array:
        predicted = simulate_stages(parameters, prior + scales * offsets.reshape(prior.shape), taps)[0]
        return jnp.concatenate([((predicted - outputs) / parameters["error_scales"]).ravel(), offsets])

    def improve_offsets(_: int, offsets: Array) -> Array:
        step = jnp.linalg.lstsq(jax.jacfwd(compute_residuals)(offsets), compute_residuals(offsets))[0]
        trials = offsets - jnp.array([0.0, 0.1, 0.4, 1.0])[:, None] * step
        return trials[jnp.argmin((jax.vmap(compute_residuals)(trials) ** 2).sum(axis=1))]

    offsets = jax.lax.fori_loop(0, STATE_ITERATION_COUNT, improve_offsets, jnp.zeros(prior.size))
    return prior + scales * offsets.reshape(prior.shape)


@register_schema("identification.nonlinear_model")
@dataclass(frozen=True, kw_only=True, eq=False)
class NonlinearPlantModel:
    """A simulator in user units. Its inputs are the actions, then the measured disturbances.

    `advance_state`, `compute_outputs` and `estimate_state` are pure JAX functions of a flat state, which
    holds the stages, the valves' positions and the delayed inputs.

    Attributes:
        period: The sampling period, in seconds.
        parameters: The chains' arrays, by name.
        input_indices: For each channel, its input.
        delay_step_counts: For each channel, its whole steps of dead time.
        valves: The stiction of each action.
        input_offsets: With `input_scales`, the normalization of the inputs; likewise for the outputs.
    """

    period: float
    parameters: dict[str, FloatArray]
    input_indices: tuple[int, ...]
    delay_step_counts: tuple[int, ...]
    valves: tuple[ValveModel, ...]
    input_offsets: FloatArray
    input_scales: FloatArray
    output_offsets: FloatArray
    output_scales: FloatArray

    @property
    def state_size(self) -> int:
        history_size = (max(self.delay_step_counts) + 1) * len(self.input_offsets)
        return STAGE_COUNT * len(self.input_indices) + history_size

    def advance_state(self, state: Array, inputs: Array) -> Array:
        """Return the state, [state_size], one period after applying `inputs`, [input_count]."""
        stages, history = self._split_state(state)
        history = jnp.vstack([self._move_valves(history[0], inputs), history])
        rows = np.add.outer(self.delay_step_counts, (0, 1))
        taps = history[rows, np.array(self.input_indices)[:, None]]
        stages = advance_stages(self._get_arrays(), stages, taps)
        return jnp.concatenate([stages.ravel(), history[:-1].ravel()])

    def compute_outputs(self, state: Array) -> Array:
        """Return the outputs, [output_count], in `state`."""
        return (
            read_outputs(self._get_arrays(), self._split_state(state)[0]) * self.output_scales
            + self.output_offsets
        )

    def estimate_state(self, outputs: Array, inputs: Array) -> Array:
        """Return the state at the last of k rows of `outputs` and `inputs`. The last input is not applied."""
        positions, arrays = self.compute_positions(inputs), self._get_arrays()
        taps = self.gather_taps(positions)
        stages = estimate_initial_stages(arrays, (outputs - self.output_offsets) / self.output_scales, taps)
        rows = np.maximum(len(inputs) - 2 - np.arange(max(self.delay_step_counts) + 1), 0)
        return jnp.concatenate(
            [simulate_stages(arrays, stages, taps)[1][-1].ravel(), positions[rows].ravel()]
        )

    def simulate_outputs(
        self, actions: ArrayLike, initial_observations: ArrayLike, disturbances: ArrayLike | None = None
    ) -> FloatArray:
        """Return the free-run outputs. The arguments are those of `LinearPlantModel.simulate_outputs`."""
        action_count = len(self.valves)
        actions, observations, disturbances = convert_simulation_arguments(
            actions,
            initial_observations,
            disturbances,
            action_count,
            len(self.output_offsets),
            self.input_offsets[action_count:],
        )
        with jax.enable_x64():
            arrays = self._get_arrays()
            taps = self.gather_taps(self.compute_positions(jnp.hstack([actions, disturbances])))
            normalized = (observations - self.output_offsets) / self.output_scales
            stages = estimate_initial_stages(arrays, normalized, taps[: len(observations)])
            return (
                np.asarray(simulate_stages(arrays, stages, taps)[0]) * self.output_scales
                + self.output_offsets
            )

    def compute_positions(self, inputs: Array) -> Array:
        """Return the normalized inputs after stiction, [step_count, input_count]."""
        normalized = (inputs - self.input_offsets) / self.input_scales
        if not any(valve.deadband for valve in self.valves):
            return normalized
        return jax.lax.scan(lambda last, row: (self._move_valves(last, row),) * 2, normalized[0], inputs)[1]

    def gather_taps(self, positions: Array) -> Array:
        """Return each channel's two delayed inputs, [step_count, channel_count, 2]."""
        rows = np.arange(len(positions))[:, None, None] - np.add.outer(self.delay_step_counts, (0, 1))
        return positions[np.maximum(rows, 0), np.array(self.input_indices)[:, None]]

    def _move_valves(self, positions: Array, inputs: Array) -> Array:
        bands = np.zeros((2, len(self.input_offsets)))
        bands[:, : len(self.valves)] = np.transpose([(item.deadband, item.slip_jump) for item in self.valves])
        deadbands, jumps = bands / self.input_scales
        targets = (inputs - self.input_offsets) / self.input_scales
        slipped = targets - jnp.sign(targets - positions) * (deadbands - jumps)
        return jnp.where(abs(targets - positions) >= deadbands, slipped, positions)

    def _split_state(self, state: Array) -> tuple[Array, Array]:
        size = STAGE_COUNT * len(self.input_indices)
        return state[:size].reshape(-1, STAGE_COUNT), state[size:].reshape(-1, len(self.input_offsets))

    def _get_arrays(self) -> Parameters:
        return {name: jnp.asarray(value) for name, value in self.parameters.items()}
