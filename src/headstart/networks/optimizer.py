"""Optimizer options, the gradient step that every algorithm uses, and target network updates."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from headstart.core.config import Config, declare_option
from headstart.core.schema import register_schema
from headstart.core.updates import UpdateStep
from headstart.networks.layers import Scaler
from headstart.parallel.devices import is_cpu_default
from headstart.parallel.process_group import (
    all_reduce_mean,
)

type LearningRateSchedule = Literal["cosine", "linear", "constant", "inverse-root"]

SCHEDULE_WARMUP_UPDATES = 20  # Built into every schedule except "constant".
INVERSE_ROOT_HALF_LIFE = 10_000  # Updates after which "inverse-root" has halved the learning rate.
FINAL_RATE_FRACTION = 0.03  # Remains after the planned length, so that a longer run still learns.
MIN_RUNNING_MEAN_RATE = 0.05
# The optimizer of most papers' reference code: default Adam at a constant rate, without clipping.
CONSTANT_RATE_ADAM = dict(schedule="constant", max_gradient_norm=0, variance_decay=0.999)

register_schema("optimizer.adam_state")(optax.ScaleByAdamState)
register_schema("optimizer.momentum_state")(optax.TraceState)


class OptimizerConfig(Config):
    """Optimizer options that all networks of an algorithm share."""

    name: Literal["adam", "radam", "sgd"] = declare_option(
        "adam", "Optimizer of every network.", key="optimiser"
    )
    schedule: LearningRateSchedule = declare_option("cosine", "Learning rate schedule of each phase.")
    momentum: float = declare_option(0.9, "Decay rate of the gradient's first moment.", at_least=0, below=1)
    variance_decay: float = declare_option(
        0.99, "Adam and RAdam: decay rate of the gradient's second moment.", at_least=0, below=1
    )
    max_gradient_norm: float = declare_option(1.0, "Clip the gradient's norm; 0 disables.", at_least=0)
    max_gradient: float = declare_option(0.0, "Clip each gradient element; 0 disables.", at_least=0)
    weight_decay: float = declare_option(
        0.0, "L2 coefficient: this multiple of each weight is added to its gradient.", at_least=0
    )
    adam_epsilon: float = declare_option(1e-8, "Adam and RAdam: epsilon in the denominator.", above=0)
    warmup_updates: int = declare_option(
        0, "Updates over which learning rates rise from 0.", key="rate_warmup", at_least=0
    )
    drop_updates: tuple[int, ...] = declare_option(
        (), "Updates at which learning rates drop.", key="rate_drops", at_least=1
    )
    drop_factor: float = declare_option(
        3.0, "Divisor of the learning rates at each drop.", key="rate_drop_factor", above=0
    )

    def create_train_state[Network](self, network: Network, learning_rate: float) -> TrainState[Network]:
        """Pair `network` with a zeroed optimizer state. `learning_rate` is the schedule's peak."""
        # Optax's states start at zero. Creating them in NumPy avoids one compilation per shape.
        shapes = jax.eval_shape(self.create_stateful_transform().init, _partition_weights(network)[0])
        optimizer_state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        return TrainState(network, optimizer_state, learning_rate, self)

    def create_stateless_transform(self) -> optax.GradientTransformation:
        """Return the clipping and weight decay that precede the optimizer. They are not checkpointed."""
        transforms = [optax.identity()]  # `optax.chain` needs at least one transform.
        if self.max_gradient:
            transforms.append(optax.clip(self.max_gradient))
        if self.weight_decay:
            transforms.append(optax.add_decayed_weights(self.weight_decay))
        if self.max_gradient_norm:
            transforms.append(optax.clip_by_global_norm(self.max_gradient_norm))
        return optax.chain(*transforms) if transforms else optax.identity()

    def create_stateful_transform(self) -> optax.GradientTransformation:
        """Return the transform from gradient to update direction, whose state `TrainState` stores."""
        if self.name == "sgd":
            return optax.trace(self.momentum)
        scale_by_moments = optax.scale_by_adam if self.name == "adam" else optax.scale_by_radam
        return scale_by_moments(self.momentum, self.variance_decay, self.adam_epsilon)

    def compute_rate_multiplier(self, step: UpdateStep) -> Array | float:
        """Return the fraction of the peak learning rate that applies at `step`."""
        drop_count = sum(1.0 * (step.update_count >= drop_update) for drop_update in self.drop_updates)
        warmup = jnp.minimum((step.update_count + 1) / self.warmup_updates, 1) if self.warmup_updates else 1
        return warmup * self._evaluate_schedule(step) / self.drop_factor**drop_count

    def _evaluate_schedule(self, step: UpdateStep) -> Array | float:
        if self.schedule == "constant":
            return 1.0
        warmup = jnp.minimum((step.update_count + 1) / SCHEDULE_WARMUP_UPDATES, 1)
        if self.schedule == "inverse-root":  # Needs no planned length.
            return warmup * jax.lax.rsqrt(1 + step.update_count / INVERSE_ROOT_HALF_LIFE * 3)
        decay = (1 + jnp.cos(jnp.pi * step.progress)) / 2 if self.schedule == "cosine" else 1 - step.progress
        return (FINAL_RATE_FRACTION + (1 - FINAL_RATE_FRACTION) * decay) * warmup


@register_schema("optimizer.train_state")
class TrainState[Network](eqx.Module):
    """A network and its optimizer state. `Scaler`s inside the network are not trained."""

    network: Network
    optimizer_state: optax.OptState
    learning_rate: float = eqx.field(static=True)
    config: OptimizerConfig = eqx.field(static=True)

    def replace_network(self, network: Network) -> Self:
        """Return a copy with other weights and the same optimizer state."""
        return replace(self, network=network)

    def apply_gradient_step[Aux](
        self, loss_fn: Callable[[Network], tuple[Array, Aux]], step: UpdateStep
    ) -> tuple[Self, Aux]:
        """Take one optimizer step. `loss_fn` returns a scalar loss and auxiliary outputs to pass on."""
        gradients, aux = self._compute_gradients(loss_fn)
        return self._apply_gradients(gradients, step), aux

    def apply_microbatch_gradient_step[Aux](
        self,
        loss_fn: Callable[[Network, Any], tuple[Array, Aux]],
        batch: Any,
        microbatch_count: int,
        step: UpdateStep,
    ) -> tuple[Self, Aux]:
        """Take one step on gradients accumulated over microbatches that fit the CPU cache.

        The loss and the auxiliary outputs must be means over the first axis of `batch`. The batch
        is split into `gcd(microbatch_count, batch size)` parts on the CPU, and not split elsewhere.
        """
        batch_size = len(jax.tree.leaves(batch)[0])
        microbatch_count = math.gcd(microbatch_count, batch_size) if is_cpu_default() else 1
        if microbatch_count == 1:
            return self.apply_gradient_step(lambda network: loss_fn(network, batch), step)

        def accumulate_gradients(totals: Any, microbatch: Any) -> tuple[Any, Aux]:
            gradients, aux = self._compute_gradients(lambda network: loss_fn(network, microbatch))
            return jax.tree.map(lambda total, new: total + new / microbatch_count, totals, gradients), aux

        zeros = jax.tree.map(jnp.zeros_like, _partition_weights(self.network)[0])
        microbatches = jax.tree.map(lambda leaf: leaf.reshape(microbatch_count, -1, *leaf.shape[1:]), batch)
        gradients, stacked_aux = jax.lax.scan(accumulate_gradients, zeros, microbatches)
        return self._apply_gradients(gradients, step), jax.tree.map(lambda leaf: leaf.mean(0), stacked_aux)

    def _compute_gradients[Aux](self, loss_fn: Callable[[Network], tuple[Array, Aux]]) -> tuple[Network, Aux]:
        weights, scalers = _partition_weights(self.network)
        gradients, aux = jax.grad(lambda leaves: loss_fn(eqx.combine(leaves, scalers)), has_aux=True)(weights)
        # Scalar outputs are averaged across processes too, because control flow depends on them.
        scalar_aux, per_row_aux = eqx.partition(aux, lambda leaf: jnp.ndim(leaf) == 0)
        gradients, scalar_aux = all_reduce_mean((gradients, scalar_aux))
        return gradients, eqx.combine(scalar_aux, per_row_aux)

    def _apply_gradients(self, gradients: Any, step: UpdateStep) -> Self:
        weights: Any
        weights, scalers = _partition_weights(self.network)
        preprocessing = self.config.create_stateless_transform()
        gradients, _ = preprocessing.update(gradients, preprocessing.init(weights), weights)
        optimizer = self.config.create_stateful_transform()
        directions, optimizer_state = optimizer.update(gradients, self.optimizer_state)
        rate = self.learning_rate * self.config.compute_rate_multiplier(step)
        weights = jax.tree.map(lambda weight, direction: weight - rate * direction, weights, directions)
        return replace(self, network=eqx.combine(weights, scalers), optimizer_state=optimizer_state)


def _partition_weights[Network](network: Network) -> tuple[Network, Network]:
    """Split `network` into its trainable leaves and its `Scaler`s."""

    def is_scaler(node: Any) -> bool:
        return isinstance(node, Scaler)

    return eqx.partition(network, jax.tree.map(lambda node: not is_scaler(node), network, is_leaf=is_scaler))


def update_target_network[Network](target: Network, online: Network, rate: Array | float) -> Network:
    """Return the Polyak average `target + rate * (online - target)`.

    Unlike `optax.incremental_update`, this form has no rounding error in leaves that are equal in
    both networks, such as the statistics of a `Scaler`.
    """
    return jax.tree.map(lambda old, new: old + rate * (new - old), target, online)


def update_running_mean(mean: Array, value: Array, step: UpdateStep) -> Array:
    """Return the mean of `value` over about the last 20 updates and over all processes."""
    rate = jnp.maximum(1 / (step.update_count + 1), MIN_RUNNING_MEAN_RATE)
    return update_target_network(mean, all_reduce_mean(value), rate)
