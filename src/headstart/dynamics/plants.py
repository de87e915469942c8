"""Identified plants as batched JAX simulators, with one member for each plausible model."""

from collections.abc import Sequence
from typing import Any, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.nonlinear_model import NonlinearPlantModel
from headstart.dynamics.identification.state_space import build_state_space


class PlantSimulator(Protocol):
    """A pytree that works in the user's units. Inputs are the actions, then the measured disturbances."""

    def estimate_state(self, outputs: Array, inputs: Array) -> Array:
        """Return the state at the last of k rows, given [k, output_count] and [k, input_count]."""

    def advance_state(self, state: Array, inputs: Array) -> tuple[Array, Array]:
        """Return the next state and its outputs. All arrays have the leading axes (member, batch)."""


@register_schema("dynamics.linear_plants")
class LinearPlants(eqx.Module):
    """State-space models, padded to one size. Valves are ideal.

    All members start from one state vector, so it has a block for each member's estimate.
    """

    transition: Any  # [member, size, size]
    input_matrix: Any  # [member, size, input]
    output_matrix: Any  # [member, output, size]
    estimator: Any  # [member, size, row_count * (output + input)]
    output_offsets: Any
    input_offsets: Any

    def __init__(self, models: Sequence[LinearPlantModel], row_count: int) -> None:
        """`models` must share their offsets. The state is estimated from `row_count` rows."""
        systems = [build_state_space(model, row_count) for model in models]
        self.transition = _stack_padded([item.transition for item in systems])
        self.input_matrix = _stack_padded([item.input_matrix for item in systems])
        self.output_matrix = _stack_padded([item.output_matrix for item in systems])
        self.estimator = _stack_padded(
            [np.hstack([item.output_estimator, item.input_estimator]) for item in systems]
        )
        self.output_offsets = np.array(models[0].output_offsets, np.float32)
        self.input_offsets = np.array(models[0].action_offsets + models[0].disturbance_offsets, np.float32)

    def estimate_state(self, outputs: Array, inputs: Array) -> Array:
        deviations = jnp.append(outputs - self.output_offsets, inputs - self.input_offsets)
        return jnp.einsum("mij,j->mi", self.estimator, deviations).ravel()

    def advance_state(self, state: Array, inputs: Array) -> tuple[Array, Array]:
        member_count = len(self.transition)
        blocks = state.reshape(*state.shape[:2], member_count, -1)
        state = jnp.einsum("mij,mbj->mbi", self.transition, jnp.einsum("mbmj->mbj", blocks))
        state += jnp.einsum("mij,mbj->mbi", self.input_matrix, inputs - self.input_offsets)
        outputs = jnp.einsum("mij,mbj->mbi", self.output_matrix, state) + self.output_offsets
        return jnp.tile(state, member_count), outputs


@register_schema("dynamics.nonlinear_plant")
class NonlinearPlant(eqx.Module):
    """The nonlinear model has no intervals, so all members are equal."""

    model: NonlinearPlantModel = eqx.field(static=True)

    def estimate_state(self, outputs: Array, inputs: Array) -> Array:
        return self.model.estimate_state(outputs, inputs)

    def advance_state(self, state: Array, inputs: Array) -> tuple[Array, Array]:
        state = jax.vmap(jax.vmap(self.model.advance_state))(state, inputs)
        return state, jax.vmap(jax.vmap(self.model.compute_outputs))(state)


def _stack_padded(matrices: Sequence[Any]) -> Any:
    stack = np.zeros((len(matrices), *np.max([matrix.shape for matrix in matrices], axis=0)), np.float32)
    for padded, matrix in zip(stack, matrices, strict=True):
        padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return stack
