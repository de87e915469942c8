"""The training state of `moose`, with its critics and its rollouts."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from headstart.core.schema import register_schema
from headstart.core.task_spec import TaskSpec
from headstart.core.updates import Metrics, UpdateStep
from headstart.dynamics.base import DynamicsModel, Trajectories, simulate_control_law
from headstart.dynamics.ensemble import Ensemble
from headstart.networks.actors import DeterministicActor
from headstart.networks.critics import CriticEnsemble, update_critics
from headstart.networks.layers import MLP, Scaler
from headstart.networks.optimizer import TrainState, update_target_network
from headstart.networks.vae import VAE


@register_schema("moose.state")
class MOOSEState(NamedTuple):
    """The actors and critics take the ensemble's states as their features."""

    ensemble: TrainState[Ensemble]
    mean_dynamics_loss: Any  # About the fraction of the changes' variance that the ensemble does not explain.
    vae: TrainState[VAE]
    support_error_moments: Any  # The mean and std of the VAE's error on the log.
    behavior_clone: TrainState[DeterministicActor]
    actor: TrainState[DeterministicActor]
    critics: TrainState[CriticEnsemble]  # One V in search mode and two Qs in critic mode, in the log's units.
    target_actor: DeterministicActor
    target_critics: CriticEnsemble
    return_bounds: Any
    plant: Any = None  # An `IdentifiedPlant`, which predicts the outputs in place of the ensemble.


def create_critics(task: TaskSpec, network: MLP, discount: float) -> CriticEnsemble:
    """Wrap `network` so that it predicts discounted returns in the log's units."""
    assert task.statistics.reward is not None
    mean_return = np.asarray(task.statistics.reward.mean / (1 - discount), np.float32)
    return_scale = np.asarray(task.statistics.reward_scale / (1 - discount), np.float32)
    return CriticEnsemble(None, network, Scaler(mean_return, return_scale))


def get_dynamics_model(state: MOOSEState) -> DynamicsModel:
    if state.plant is None:
        return state.ensemble.network
    from headstart.dynamics.identified import IdentifiedDynamics  # SciPy is slow to import

    return IdentifiedDynamics(state.ensemble.network, state.plant)


def simulate_actor(
    state: MOOSEState, actor: DeterministicActor, obs: Any, horizon: int, first_action: Array | None = None
) -> Trajectories:
    """Return rollouts from `obs`. Their states are the actor's features, without a plant's hidden state."""
    model, select_features = get_dynamics_model(state), state.ensemble.network.select_features

    def apply_actor(_: None, states: Array, step_index: Array) -> tuple[None, Array]:
        action = actor.apply_head(select_features(states))
        return None, action if first_action is None else jnp.where(step_index == 0, first_action, action)

    rollouts = simulate_control_law(model, apply_actor, model.encode_observation(obs), horizon)
    return rollouts._replace(
        state=select_features(rollouts.state), next_state=select_features(rollouts.next_state)
    )


def regress_critics(
    state: MOOSEState,
    states: Array,
    actions: Array | None,
    target: Array,
    step: UpdateStep,
    target_rate: float,
    weight: Array | float = 1.0,
) -> tuple[MOOSEState, Metrics]:
    """Update the critics toward `target`, and their target networks at the Polyak rate `target_rate`."""
    value_scaler = state.critics.network.output_scaler
    assert value_scaler is not None
    critics, metrics = update_critics(
        state.critics,
        states,
        actions,
        target,
        step,
        weight,
        error_scale=value_scaler.std,
        compute_metrics=lambda values, target: {},
    )
    target_critics = update_target_network(state.target_critics, critics.network, target_rate)
    return state._replace(critics=critics, target_critics=target_critics), metrics
