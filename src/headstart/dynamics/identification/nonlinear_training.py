"""Minimises a nonlinear model's simulation error over long windows, each with its own initial state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from headstart.dynamics.identification.nonlinear_model import NonlinearPlantModel, Parameters, simulate_stages
from headstart.dynamics.identification.optimizer import Evaluation, minimize_cost
from headstart.dynamics.identification.recording import BoolArray, Recording
from headstart.dynamics.transfer_function import FloatArray

MIN_WINDOW_ROW_COUNT = 1024
MAX_WINDOW_COUNT = 24
MAX_ROW_COUNT = 32_768
TRAINING_FRACTION = 0.7
# Simulation errors are strongly correlated, so they count as only this many samples against the priors.
EFFECTIVE_SAMPLE_COUNT = 200
# Derivatives are computed in batches of one size, so that every subset of parameters shares a compilation.
TANGENT_BATCH_SIZE = 8


@dataclass(frozen=True, eq=False)
class Windows:
    """Stretches of normalized data, padded to one length. Arrays are [window_count, row_count, ...]."""

    taps: FloatArray
    outputs: FloatArray
    is_training: BoolArray
    is_validation: BoolArray

    @property
    def is_measured(self) -> BoolArray:
        return self.is_training | self.is_validation


@dataclass(frozen=True, eq=False)
class TrainingState:
    """A model's arrays, each window's initial stages, and the prior deviation of each trained entry."""

    parameters: dict[str, FloatArray]
    initial_stages: FloatArray
    prior_deviations: Mapping[str, FloatArray]


def cut_windows(model: NonlinearPlantModel, recordings: Sequence[Recording], window_count: int) -> Windows:
    """Cut about `window_count` windows, and hold out the end of each. A long log is sampled evenly."""
    total = min(sum(item.row_count for item in recordings), MAX_ROW_COUNT)
    target_length = max(total // window_count, MIN_WINDOW_ROW_COUNT)
    pieces = []
    for item in recordings:
        taps = np.asarray(model.gather_taps(model.compute_positions(jnp.asarray(item.inputs))))
        outputs = (item.outputs - model.output_offsets) / model.output_scales
        for rows in np.array_split(np.arange(item.row_count), max(item.row_count // target_length, 1)):
            is_early = (rows < rows[0] + TRAINING_FRACTION * len(rows))[:, None]
            is_measured = item.is_output_measured[rows]
            pieces.append((taps[rows], outputs[rows], is_measured & is_early, is_measured & ~is_early))
    length = max(len(piece[0]) for piece in pieces)
    count = min(len(pieces), MAX_WINDOW_COUNT, max(MAX_ROW_COUNT // length, 1))
    pieces = [pieces[index * len(pieces) // count] for index in range(count)]

    def stack_arrays(arrays: Sequence[np.ndarray]) -> np.ndarray:
        return np.array(
            [np.pad(item, [(0, length - len(item))] + [(0, 0)] * (item.ndim - 1)) for item in arrays]
        )

    return Windows(*map(stack_arrays, zip(*pieces, strict=True)))


@jax.jit
def _simulate_batch(parameters: Parameters, stages: Array, taps: Array) -> tuple[Array, Array]:
    return jax.vmap(partial(simulate_stages, parameters))(stages, taps)


@jax.jit
def _differentiate_batch(parameters: Parameters, stages: Array, taps: Array, directions: Array) -> Array:
    """Return the outputs' derivatives along `directions` in (parameters, a shift of all initial stages)."""
    point, unravel = ravel_pytree((parameters, jnp.zeros(stages.shape[1:])))

    def simulate_point(vector: Array) -> Array:
        arrays, shift = unravel(vector)
        return _simulate_batch(arrays, stages + shift, taps)[0]

    return jax.vmap(lambda direction: jax.jvp(simulate_point, (point,), (direction,))[1])(directions)


def simulate_windows(state: TrainingState, windows: Windows) -> tuple[FloatArray, FloatArray]:
    """Return the errors of the normalized outputs, and the stages, in every window."""
    outputs, stages = _simulate_batch(state.parameters, state.initial_stages, windows.taps)
    return windows.outputs - np.asarray(outputs), np.asarray(stages)


def measure_error(state: TrainingState, windows: Windows, mask: BoolArray) -> float:
    """Return the normalized root-mean-square simulation error on the samples in `mask`."""
    errors = simulate_windows(state, windows)[0][mask]
    return float(np.nan_to_num(np.sqrt(np.mean(errors**2)), nan=np.inf))


def train_parameters(
    state: TrainingState,
    windows: Windows,
    mask: BoolArray,
    max_iteration_count: int,
    stage_deviation: float = 3.0,
) -> TrainingState:
    """Fit the entries that have a prior deviation, and the initial stages, to the samples in `mask`.

    The priors are centered on the present values; `stage_deviation` is that of the initial stages.
    """
    names = sorted(state.parameters)  # the order of `ravel_pytree`
    vector = np.concatenate([state.parameters[name].ravel() for name in names])
    splits = np.cumsum([state.parameters[name].size for name in names])[:-1]
    deviations = np.concatenate(
        [
            np.broadcast_to(state.prior_deviations.get(name, 0.0), state.parameters[name].shape).ravel()
            for name in names
        ]
    )
    indices, window_count = np.flatnonzero(deviations), len(windows.taps)
    stage_count = state.initial_stages[0].size
    directions = np.eye(len(vector) + stage_count)[[*indices, *range(-stage_count, 0)]]
    directions = np.pad(directions, [(0, -len(directions) % TANGENT_BATCH_SIZE), (0, 0)])
    initial = np.concatenate([vector[indices], state.initial_stages.ravel()])
    precisions = 1 / np.concatenate(
        [deviations[indices], np.full(state.initial_stages.size, stage_deviation)]
    )
    window_indices = np.nonzero(mask)[0]

    def unpack_values(values: FloatArray) -> TrainingState:
        updated = vector.copy()
        updated[indices] = values[: len(indices)]
        pieces = zip(names, np.split(updated, splits), strict=True)
        parameters = {name: piece.reshape(state.parameters[name].shape) for name, piece in pieces}
        stages = values[len(indices) :].reshape(state.initial_stages.shape)
        return TrainingState(parameters, stages, state.prior_deviations)

    def evaluate(values: FloatArray) -> Evaluation:
        trial = unpack_values(values)
        errors = simulate_windows(trial, windows)[0][mask]
        energy = float(errors @ errors) + 1e-12 * len(errors)
        weight, penalties = np.sqrt(EFFECTIVE_SAMPLE_COUNT / energy), precisions * (initial - values)

        def compute_jacobian() -> FloatArray:
            batches = np.split(directions, len(directions) // TANGENT_BATCH_SIZE)
            arguments = trial.parameters, trial.initial_stages, windows.taps
            rows = np.vstack(
                [np.asarray(_differentiate_batch(*arguments, batch))[:, mask] for batch in batches]
            )
            stage_rows = rows[len(indices) : len(indices) + stage_count]
            blocks = [
                rows[: len(indices)],
                *(stage_rows * (window_indices == i) for i in range(window_count)),
            ]
            return np.hstack([weight * np.nan_to_num(np.vstack(blocks)), np.diag(precisions)])

        cost = EFFECTIVE_SAMPLE_COUNT * np.log(energy) + penalties @ penalties
        return Evaluation(float(cost), np.concatenate([weight * errors, penalties]), compute_jacobian)

    bounds = np.tile([[-np.inf], [np.inf]], len(initial))
    return unpack_values(minimize_cost(evaluate, initial, bounds, max_iteration_count)[0])
