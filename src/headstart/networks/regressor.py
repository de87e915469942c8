"""A stateful MLP regressor that Python code queries and trains on batches of any size."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from headstart.core.errors import DivergedError, InputError
from headstart.core.schema import register_schema
from headstart.core.updates import UpdateStep
from headstart.networks.layers import MLP
from headstart.networks.optimizer import OptimizerConfig, TrainState, update_target_network
from headstart.parallel.process_group import SINGLE_PROCESS

type FloatArray = NDArray[np.float64]

MIN_PADDED_ROW_COUNT = 32  # Batches are padded to 32, 128, 512, 1024, ... rows, to limit recompilation.


@register_schema("network.regressor_parameters")
class RegressorParameters(NamedTuple):
    """Everything that a prediction depends on."""

    network: MLP
    input_mean: FloatArray
    input_variance: FloatArray


@register_schema("network.regressor_state")
class RegressorState(NamedTuple):
    """The serialized form of a `Regressor`. Only resuming needs the last three fields."""

    parameters: RegressorParameters
    output_scale: float
    row_count: int
    target_network: MLP
    optimizer_leaves: list[Any]
    update_count: int


class Regressor:
    """An MLP with running input standardization, several output heads and a target network.

    Args:
        network: Its outputs are split evenly among the `head_count` heads.
        output_scale: The factor from network outputs to predictions.
        min_input_std: The smallest std by which an input is divided.
        input_limit: The largest magnitude of a standardized input; 0 for none.
    """

    def __init__(
        self,
        network: MLP,
        head_count: int,
        output_scale: float,
        optimizer: OptimizerConfig,
        learning_rate: float,
        min_input_std: float,
        input_limit: float,
    ) -> None:
        self._head_count = head_count
        self._output_scale = output_scale
        self._optimizer = optimizer
        self._learning_rate = learning_rate
        self._min_input_std = min_input_std
        self._input_limit = input_limit or np.inf
        self._input_size = len(network.layers[0].weight)
        self._row_count = 0
        self.update_count = 0
        self.process_group = SINGLE_PROCESS
        zeros, ones = np.zeros(self._input_size), np.ones(self._input_size)
        self.set_parameters(RegressorParameters(network, zeros, ones))

    @property
    def parameters(self) -> RegressorParameters:
        return RegressorParameters(self._train_state.network, self._input_mean, self._input_variance)

    def set_parameters(self, parameters: RegressorParameters) -> None:
        """Set both the online and the target network, and reset the optimizer."""
        train_state = self._optimizer.create_train_state(parameters.network, self._learning_rate)
        self._train_state: TrainState[MLP] = jax.device_put(train_state)
        self._target_network = self._train_state.network
        self._input_mean, self._input_variance = parameters.input_mean, parameters.input_variance

    def __call__(self, inputs: FloatArray, use_target_network: bool = False) -> FloatArray:
        """Map inputs of shape (row, input) to predictions of shape (row, head, output)."""
        network = self._target_network if use_target_network else self._train_state.network
        padded_outputs = _apply_network(network, self._standardize_inputs(inputs))
        outputs = np.asarray(padded_outputs)[: len(inputs)].astype(np.float64)
        return self._output_scale * outputs.reshape(len(inputs), self._head_count, -1)

    def fit_batch(
        self, inputs: FloatArray, head_indices: Any, targets: FloatArray, is_squared: bool = True
    ) -> float:
        """Take one gradient step and return the loss: the mean Euclidean error, squared if `is_squared`.

        `head_indices` selects the head to train: one index for all rows, or one per row. `targets`
        has the shape (row, output).
        """
        if self.process_group.is_distributed:
            inputs, head_indices, targets = self._gather_batch(inputs, head_indices, targets)
        if not len(inputs):
            return 0.0
        self._update_input_statistics(inputs)
        head_weights = np.eye(self._head_count)[np.broadcast_to(head_indices, len(inputs))] / len(inputs)
        self._train_state, device_loss = _apply_regression_step(
            self._train_state,
            self._standardize_inputs(inputs),
            _pad_rows(head_weights),
            _pad_rows(targets / self._output_scale),
            np.int32(self.update_count),
            is_squared,
        )
        self.update_count += 1
        loss = float(device_loss)
        if not np.isfinite(loss):
            raise DivergedError(
                f"Training diverged: the loss is {loss} at update {self.update_count}. "
                "The usual cause is a learning rate that is too high."
            )
        return loss

    def update_target_network(self, rate: float) -> None:
        """Apply Polyak averaging to the target network. A `rate` of 1 copies the online network."""
        online = self._train_state.network
        self._target_network = online if rate == 1 else _update_target(self._target_network, online, rate)

    def get_state(self) -> RegressorState:
        return RegressorState(
            self.parameters,
            self._output_scale,
            self._row_count,
            self._target_network,
            jax.tree.leaves(self._train_state.optimizer_state),
            self.update_count,
        )

    def restore_state(self, state: RegressorState, is_resuming: bool) -> None:
        """Load `state`. The optimizer and the target network are restored only if `is_resuming`."""
        stored_input_size = len(state.parameters.input_mean)
        if stored_input_size != self._input_size:
            raise InputError(
                f"The stored network takes {stored_input_size} inputs, "
                f"but this model provides {self._input_size}."
            )
        self.set_parameters(state.parameters)
        self._output_scale, self._row_count = state.output_scale, state.row_count
        if is_resuming:
            self._target_network, self.update_count = state.target_network, state.update_count
            structure = jax.tree.structure(self._train_state.optimizer_state)
            optimizer_state = jax.tree.unflatten(structure, state.optimizer_leaves)
            self._train_state = replace(self._train_state, optimizer_state=optimizer_state)

    def _gather_batch(
        self, inputs: FloatArray, head_indices: Any, targets: FloatArray
    ) -> tuple[FloatArray, Any, FloatArray]:
        """Return the rows of all processes, so that each applies the same update."""
        input_size = self._input_size
        output_size = self._train_state.network.layers[-1].bias.size // self._head_count
        local_columns = (
            inputs.reshape(-1, input_size),
            np.broadcast_to(head_indices, len(inputs)),
            targets.reshape(-1, output_size),
        )
        rows = self.process_group.gather_rows(np.column_stack(local_columns))
        return rows[:, :input_size], rows[:, input_size].astype(int), rows[:, input_size + 1 :]

    def _update_input_statistics(self, inputs: FloatArray) -> None:
        self._row_count += len(inputs)
        rate = len(inputs) / self._row_count
        shift = inputs.mean(0) - self._input_mean
        self._input_variance = (1 - rate) * (self._input_variance + rate * shift**2) + rate * inputs.var(0)
        self._input_mean = self._input_mean + rate * shift

    def _standardize_inputs(self, inputs: FloatArray) -> NDArray[np.float32]:
        """Return standardized, clipped and padded inputs."""
        if inputs.shape[1] != self._input_size:
            raise InputError(
                f"The model returned {inputs.shape[1]} numbers; expected {self._input_size}, as in its "
                "first call."
            )
        min_std = self._min_input_std + 1e-6 * abs(self._input_mean) + 1e-12
        std = np.maximum(np.sqrt(self._input_variance), min_std)
        return _pad_rows(((inputs - self._input_mean) / std).clip(-self._input_limit, self._input_limit))


def _pad_rows(rows: FloatArray) -> NDArray[np.float32]:
    padded_row_count = MIN_PADDED_ROW_COUNT
    while padded_row_count < len(rows):
        padded_row_count *= 4 if padded_row_count < 512 else 2
    padded = np.zeros((padded_row_count, *rows.shape[1:]), np.float32)
    padded[: len(rows)] = rows
    return padded


_apply_network = jax.jit(MLP.__call__)
_update_target = jax.jit(update_target_network)


@partial(jax.jit, static_argnames="is_squared")
def _apply_regression_step(
    train_state: TrainState[MLP],
    inputs: Array,
    head_weights: Array,
    targets: Array,
    update_index: Array,
    is_squared: bool,
) -> tuple[TrainState[MLP], Array]:
    def compute_loss(network: MLP) -> tuple[Array, Array]:
        predictions = network(inputs).reshape(*head_weights.shape, -1)
        squared_errors = ((predictions - targets[:, None]) ** 2).sum(-1)
        errors = squared_errors if is_squared else jnp.sqrt(squared_errors + 1e-12)
        loss = (head_weights * errors).sum()
        return loss, loss

    return train_state.apply_gradient_step(compute_loss, UpdateStep(update_index, 0.0))
