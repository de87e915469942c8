"""Q-learning for discrete actions: an ensemble of Q-networks that regress on one shared target."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from headstart.algorithms.online.batch import NormalizedBatch
from headstart.algorithms.online.config import NetworkConfig, TargetUpdateConfig
from headstart.core.config import Config, declare_group, declare_option
from headstart.core.schema import register_schema
from headstart.core.updates import TD_ERRORS, Metrics, UpdateStep
from headstart.networks.critics import gather_action_values
from headstart.networks.normalizers import ObservationNormalizer
from headstart.networks.observations import NormalizedObservation
from headstart.networks.optimizer import OptimizerConfig, TrainState
from headstart.networks.q_networks import QEnsemble, QNetwork

# (online ensemble, target ensemble, batch) -> (regression target, metrics)
type TargetFunction = Callable[[QEnsemble, QEnsemble, NormalizedBatch], tuple[Array, Metrics]]
# (outputs of shape (member, batch, atom), regression target) -> (losses, error magnitudes)
type LossFunction = Callable[[Array, Array], tuple[Array, Array]]

OUTPUT_GAIN = 0.1


@register_schema("q_learning.networks")
class QLearningNetworks(NamedTuple):
    online: TrainState[QEnsemble]
    target: QEnsemble


class QLearningConfig(Config):
    """The structure of the Q-ensemble, and its gradient step."""

    member_count: int = declare_option(2, "Number of independent Q-networks.", key="heads", at_least=1)
    is_dueling: bool = declare_option(True, "Learn the state value and advantages separately.", key="dueling")
    stream_hidden_sizes: tuple[int, ...] = declare_option(
        (), "Dueling: hidden layer sizes of the value and advantage streams.", key="stream_hidden", at_least=1
    )
    loss: Literal["squared", "huber"] = declare_option("huber", "Loss function of the TD error.")
    learning_rate: float = declare_option(2e-3, "Peak learning rate.", is_common=True, above=0)
    target_update: TargetUpdateConfig = declare_group(TargetUpdateConfig)

    def create_networks(
        self,
        architecture: NetworkConfig,
        optimizer: OptimizerConfig,
        normalizer: ObservationNormalizer,
        rng: np.random.Generator,
        support: tuple[float, ...] = (),
        noise_std: float = 0,
    ) -> QLearningNetworks:
        """`support` lists the atoms of a return distribution; `noise_std` enables noisy layers."""
        members = [
            self._create_member(architecture, normalizer, rng, support) for _ in range(self.member_count)
        ]
        ensemble = QEnsemble.from_members(members, noise_std)
        return QLearningNetworks(optimizer.create_train_state(ensemble, self.learning_rate), ensemble)

    def _create_member(
        self,
        architecture: NetworkConfig,
        normalizer: ObservationNormalizer,
        rng: np.random.Generator,
        support: tuple[float, ...],
    ) -> QNetwork:
        encoder = architecture.create_encoder(normalizer, rng)
        atom_count, action_count = len(support) or 1, normalizer.action_space.size
        trunk_sizes = [encoder.output_size, *architecture.hidden_sizes]
        if not (self.is_dueling and self.stream_hidden_sizes):  # One MLP outputs all rows.
            row_count = action_count + 1 if self.is_dueling else action_count
            layer_sizes = [*trunk_sizes, *self.stream_hidden_sizes, row_count * atom_count]
            stream = architecture.create_value_mlp(layer_sizes, rng, OUTPUT_GAIN)
            return QNetwork(encoder, None, (stream,), self.is_dueling, support)
        stream_sizes = [trunk_sizes[-1], *self.stream_hidden_sizes]
        streams = tuple(
            architecture.create_value_mlp([*stream_sizes, row_count * atom_count], rng, OUTPUT_GAIN)
            for row_count in (1, action_count)
        )
        trunk = architecture.create_value_mlp(trunk_sizes, rng, 1) if architecture.hidden_sizes else None
        return QNetwork(encoder, trunk, streams, True, support)

    def compute_td_losses(self, outputs: Array, target: Array) -> tuple[Array, Array]:
        """The `LossFunction` of networks that output one value per action."""
        error = outputs.reshape(outputs.shape[:-1]) - target
        return 2 * optax.huber_loss(error) if self.loss == "huber" else error**2, abs(error)

    def update_networks(
        self,
        networks: QLearningNetworks,
        batch: NormalizedBatch,
        step: UpdateStep,
        key: Array,
        compute_target: TargetFunction,
        compute_losses: LossFunction | None = None,
    ) -> tuple[QLearningNetworks, Metrics]:
        """Take one gradient step, and update the targets. `compute_losses` defaults to the TD loss."""
        online_key, target_key, loss_key = jax.random.split(key, 3)
        target, target_metrics = compute_target(
            networks.online.network.sample_noisy_weights(online_key),
            networks.target.sample_noisy_weights(target_key),
            batch,
        )

        def compute_loss(ensemble: QEnsemble) -> tuple[Array, Metrics]:
            outputs = gather_action_outputs(ensemble.sample_noisy_weights(loss_key)(batch.obs), batch.action)
            losses, errors = (compute_losses or self.compute_td_losses)(outputs, target)
            loss = jnp.mean(batch.weight * losses) * self.member_count
            values = ensemble.compute_expected_values(outputs)
            metrics = {
                "critic_loss": loss,
                TD_ERRORS: errors.mean(0),
                "value": values[0].mean(),
                "least_value": values[0].min(),
                "most_value": values[0].max(),
            }
            if self.member_count > 1:
                metrics["other_heads_value"] = values[1:].mean()
            return loss, metrics

        online, metrics = networks.online.apply_gradient_step(compute_loss, step)
        target_ensemble = self.target_update.update_targets(networks.target, online.network, step)
        return QLearningNetworks(online, target_ensemble), metrics | target_metrics


class GreedyBackupConfig(Config):
    """How the TD target selects the next action and combines the ensemble's members."""

    is_double: bool = declare_option(
        True, "Double Q-learning: the online networks select the next action.", key="double"
    )
    order: Literal["min-max", "max-min"] = declare_option(
        "min-max", "Take the minimum over heads of the maximum over actions, or the reverse."
    )

    def select_next_outputs(self, online: QEnsemble, target: QEnsemble, obs: NormalizedObservation) -> Array:
        """Return the (batch, atom) outputs of the target member that values its greedy action lowest."""
        outputs = target(obs)
        values = online.compute_values(obs) if self.is_double else target.compute_expected_values(outputs)
        values = obs.add_base_action_bonus(values)
        if self.order == "max-min":
            values = values.min(0)
        greedy_outputs = gather_action_outputs(outputs, values.argmax(-1))
        if len(greedy_outputs) == 1:
            return greedy_outputs[0]
        member_indices = target.compute_expected_values(greedy_outputs).argmin(0)
        return jnp.take_along_axis(greedy_outputs, member_indices[None, :, None], 0)[0]


def gather_action_outputs(outputs: Array, action_indices: Array) -> Array:
    """Reduce `outputs` from (member, batch, action, atom) to (member, batch, atom)."""
    return gather_action_values(outputs.swapaxes(-1, -2), action_indices[..., None])
