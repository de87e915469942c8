"""MOOSE: model-based offline policy search with ensembles (Swazinna, Udluft, Runkler 2020).

It fits a dynamics ensemble, then a VAE of the log's support, and then improves a policy on
pessimistic model rollouts that are penalized for leaving that support. The defaults differ from
the paper in four ways, all of which `--preset paper` disables:

- Rollouts bootstrap from a learned terminal value, so short horizons suffice.
- The penalty counts only error beyond that of logged steps, so it does not bias a policy that
  stays within the support.
- The policy is initialized by behavior cloning.
- The more the ensemble members disagree, the more the policy is regularized toward that clone,
  and the more a step outside the support is treated as leading to the lowest return.
"""

from functools import partial
from typing import Any, Literal, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from numpy.typing import NDArray

from headstart.algorithms.base import CONTINUOUS_ACTIONS, Algorithm, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.offline.moose_presets import DEFAULTS_BY_MODE, MODE_DEFAULT, PAPER_OPTIONS
from headstart.algorithms.offline.moose_state import (
    MOOSEState,
    create_critics,
    regress_critics,
    simulate_actor,
)
from headstart.algorithms.offline.support_penalty import SupportPenaltyConfig
from headstart.algorithms.offline.vae_config import VAEConfig
from headstart.core.config import declare_group, declare_option
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, TrainingPhase, UpdateStep
from headstart.data.log import Log
from headstart.dynamics.base import Trajectories
from headstart.dynamics.config import EnsembleConfig
from headstart.networks.actors import DeterministicActor
from headstart.networks.layers import MLP
from headstart.networks.optimizer import (
    OptimizerConfig,
    update_running_mean,
    update_target_network,
)
from headstart.networks.returns import blend_min_max, blend_min_mean, compute_lambda_returns
from headstart.policies.base import Policy

REFERENCE_DISAGREEMENT = 0.016  # The ensemble disagreement at which the model uncertainty is 0.5.
NOISE_LOSS_THRESHOLD = 0.05  # A dynamics loss above this is attributed to process noise.
HAZARD_RATE = 0.05  # At uncertainty 1: the probability of the lowest return, per step and unit of penalty.
CLONING_WEIGHT = 30.0  # At uncertainty 1: the cost of one squared standard deviation from the clone.


@final
class MOOSE(Algorithm[MOOSEState]):
    name = "moose"
    summary = "Learns an ensemble of plant models, then optimizes a policy in them that stays near the data."
    capabilities = AlgorithmCapabilities(
        family=AlgorithmFamily.OFFLINE, action_kinds=CONTINUOUS_ACTIONS, supports_held_actions=True
    )
    presets = {"paper": PAPER_OPTIONS}

    mode: Literal["search", "critic"] = declare_option(
        "search", "Backpropagate through rollouts, or fit critics to their returns.", is_common=True
    )
    dynamics: Literal["ensemble", "identified"] = declare_option(
        "ensemble", "Simulate with the neural ensemble, or with the models of `headstart identify`."
    )
    hidden_sizes: tuple[int, ...] = declare_option(
        (64, 64), "Hidden layer sizes of the actor and the critics.", key="hidden", is_common=True, at_least=1
    )
    batch_size: int = declare_option(MODE_DEFAULT, "Rollouts per update. By mode: 32 or 128.", at_least=1)
    policy_updates: int = declare_option(
        MODE_DEFAULT, "Planned policy updates. By mode: 1000 or 4000.", is_common=True, at_least=1
    )
    learning_rate: float = declare_option(
        MODE_DEFAULT, "Peak learning rate of the actor. By mode: 0.003 or 0.0005.", is_common=True, above=0
    )
    critic_learning_rate: float = declare_option(
        MODE_DEFAULT, "Peak learning rate of the critics. By mode: 0.003 or 0.01.", above=0
    )
    horizon: int = declare_option(
        MODE_DEFAULT, "Steps per rollout. By mode: 20 or 5.", is_common=True, at_least=1
    )
    discount: float = declare_option(0.99, "Discount factor per step.", is_common=True, at_least=0, below=1)
    pessimism: float = declare_option(
        0.5, "Weight of the lowest member's return; the rest goes to the mean.", at_least=0, at_most=1
    )
    clone_first: bool = declare_option(True, "Initialize the policy by behavior cloning.")
    uncertainty_weight: float = declare_option(
        1.0, "How strongly ensemble disagreement constrains the policy.", key="caution", at_least=0
    )
    use_terminal_value: bool = declare_option(
        True, "Search mode: bootstrap rollouts from a learned value.", key="terminal_value"
    )
    td_lambda: float = declare_option(
        0.95, "Search mode: λ of the bootstrapped returns.", key="trace", at_least=0, at_most=1
    )
    min_critic_weight: float = declare_option(
        0.75, "Critic mode: weight of the lower critic.", key="twin_mix", at_least=0, at_most=1
    )
    first_action_noise: float = declare_option(
        0.7, "Critic mode: standard deviation of the noise on logged actions in [-1, 1].", at_least=0
    )
    target_rate: float = declare_option(0.1, "Polyak rate of the target networks.", above=0, at_most=1)
    ensemble: EnsembleConfig = declare_group(EnsembleConfig)
    support_penalty: SupportPenaltyConfig = declare_group(SupportPenaltyConfig)
    vae: VAEConfig = declare_group(VAEConfig, vae_updates=1500)
    optimizer: OptimizerConfig = declare_group(OptimizerConfig)

    def resolve_options(self, options: dict[str, Any]) -> dict[str, Any]:
        defaults = DEFAULTS_BY_MODE["critic" if options.get("mode") == "critic" else "search"]
        return options | {key: value for key, value in defaults.items() if options.get(key) is MODE_DEFAULT}

    def initialize_state(self, task: TaskSpec, rng: np.random.Generator) -> MOOSEState:
        activation, create_train_state = self.ensemble.activation, self.optimizer.create_train_state
        ensemble = self.ensemble.create_train_state(task, self.optimizer, rng)
        actor = DeterministicActor(task, self.hidden_sizes, activation, rng)
        state_size = actor.encoder.output_size
        vae = self.support_penalty.create_vae(task, state_size, self.vae.hidden_sizes, activation, rng)
        input_size, head_count = state_size, 1
        if self.mode == "critic":
            input_size, head_count = state_size + task.action_space.size, 2
        network = MLP(
            [input_size, *self.hidden_sizes, 1], activation, rng, output_gain=0.1, member_count=head_count
        )
        critics = create_critics(task, network, self.discount)
        return MOOSEState(
            ensemble=ensemble,
            mean_dynamics_loss=np.zeros((), np.float32),
            vae=create_train_state(vae, self.vae.learning_rate),
            support_error_moments=np.ones(2, np.float32),
            behavior_clone=create_train_state(actor, self.vae.learning_rate),
            actor=create_train_state(actor, self.learning_rate),
            critics=create_train_state(critics, self.critic_learning_rate),
            target_actor=actor,
            target_critics=critics,
            return_bounds=task.statistics.compute_return_bounds(self.discount),
        )

    def fit_initial_models(
        self, state: MOOSEState, log: Log, rows: NDArray[np.intp] | None, seed: int
    ) -> MOOSEState:
        if self.dynamics == "ensemble":
            return state
        from headstart.dynamics.identified import identify_dynamics  # SciPy is slow to import

        log, ensemble = log if rows is None else log.select_rows(rows), state.ensemble.network
        return state._replace(plant=identify_dynamics(log, ensemble.history, ensemble.member_count, seed))

    def get_phases(self) -> list[TrainingPhase[MOOSEState]]:
        update_policy = self.update_in_search_mode if self.mode == "search" else self.update_in_critic_mode
        return [
            TrainingPhase(
                "model", self.ensemble.update_count, self.ensemble.batch_shape, self.update_ensemble
            ),
            self.vae.create_support_phase(self.update_support_models),
            TrainingPhase("policy", self.policy_updates, (self.batch_size,), update_policy),
        ]

    def build_policy(self, state: MOOSEState) -> Policy:
        return state.actor.network

    def update_ensemble(
        self, state: MOOSEState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[MOOSEState, Metrics]:
        ensemble, metrics = self.ensemble.update_ensemble(state.ensemble, batch, step)
        mean_loss = update_running_mean(state.mean_dynamics_loss, metrics["dynamics_loss"], step)
        return state._replace(ensemble=ensemble, mean_dynamics_loss=mean_loss), metrics

    def update_support_models(
        self, state: MOOSEState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[MOOSEState, Metrics]:
        """Update the VAE, the moments of its error on the log, and the behavior clone."""
        states = state.ensemble.network.encode_observation(batch.obs)
        vae, vae_metrics = state.vae.apply_gradient_step(
            lambda network: network.compute_loss(states, batch.action, self.vae.kl_weight, key), step
        )
        error = self.support_penalty.compute_error(state.vae.network, states, batch.action)
        moments = update_running_mean(
            state.support_error_moments, jnp.stack([error.mean(), error.std()]), step
        )
        clone, cloning_metrics = state.behavior_clone.apply_gradient_step(
            lambda network: network.compute_cloning_loss(batch.obs, batch.action), step
        )
        state = state._replace(vae=vae, support_error_moments=moments, behavior_clone=clone)
        if self.clone_first:
            state = state._replace(
                actor=state.actor.replace_network(clone.network), target_actor=clone.network
            )
        return state, vae_metrics | cloning_metrics

    def update_in_search_mode(
        self, state: MOOSEState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[MOOSEState, Metrics]:
        """Backpropagate the pessimistic return through the frozen ensemble into the actor."""
        actor, (rollouts, returns, metrics) = state.actor.apply_gradient_step(
            partial(self.compute_search_loss, state, batch), step
        )
        state = state._replace(actor=actor)
        if not self.use_terminal_value:
            return state, metrics
        # Consecutive steps are nearly identical, so every second one suffices to train the value.
        weight = rollouts.compute_reach_probability()[::2]
        state, critic_metrics = regress_critics(
            state, rollouts.state[::2], None, returns[::2], step, self.target_rate, weight
        )
        return state, metrics | critic_metrics

    def compute_search_loss(
        self, state: MOOSEState, batch: Transition, actor: DeterministicActor
    ) -> tuple[Array, tuple[Trajectories, Array, Metrics]]:
        """Return the loss, and as auxiliary outputs the rollouts, the value targets and the metrics."""
        rollouts = simulate_actor(state, actor, batch.obs, self.horizon)
        rollouts, penalty, uncertainty = self.penalize_uncertainty(state, rollouts)
        if self.use_terminal_value:
            next_values = state.target_critics(rollouts.next_state).clip(*state.return_bounds)[0]
            td_lambda = self.td_lambda
        else:
            next_values, td_lambda = jnp.zeros_like(rollouts.reward), 1.0
        discounts = self.discount * rollouts.survival
        returns = compute_lambda_returns(rollouts.reward, discounts, next_values, td_lambda)
        mean_return = blend_min_mean(returns[0], self.pessimism).mean()

        cloning_cost = self.compute_cloning_cost(state, rollouts.state, rollouts.action, uncertainty)
        cost = self.support_penalty.weight * penalty + cloning_cost
        lambda_weight = td_lambda ** np.arange(self.horizon)[:, None, None]
        weight = stop_gradient(rollouts.compute_reach_probability()) * lambda_weight
        loss = (weight * cost).sum(0).mean() - mean_return / state.ensemble.network.reward_scaler.std
        metrics = {
            "actor_loss": loss,
            "imagined_return": mean_return,
            "penalty": penalty.mean(),
            "doubt": uncertainty,
        }
        # The value includes the penalty, so that it anticipates a slow drift out of the support.
        penalized_rewards = self._subtract_penalty(state, rollouts.reward, penalty)
        value_targets = compute_lambda_returns(penalized_rewards, discounts, next_values, td_lambda)
        return loss, (rollouts, value_targets, metrics)

    def update_in_critic_mode(
        self, state: MOOSEState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[MOOSEState, Metrics]:
        """Regress twin critics on rollout returns, then update the actor to maximize the first critic."""
        states = state.ensemble.network.encode_observation(batch.obs)
        # The ensemble can evaluate nearby actions, which a deterministic logged controller never takes.
        noise = self.first_action_noise * jax.random.normal(key, batch.action.shape)
        batch = batch._replace(action=(batch.action + noise).clip(-1, 1))
        target, metrics = self.compute_critic_target(state, batch)
        state, critic_metrics = regress_critics(state, states, batch.action, target, step, self.target_rate)

        def compute_actor_loss(actor: DeterministicActor) -> tuple[Array, Metrics]:
            action = actor.apply_head(states)
            value = state.critics.network(states, action)[0] / state.ensemble.network.reward_scaler.std
            loss = jnp.mean(self.compute_cloning_cost(state, states, action, metrics["doubt"]) - value)
            return loss, {"actor_loss": loss}

        actor, actor_metrics = state.actor.apply_gradient_step(compute_actor_loss, step)
        target_actor = update_target_network(state.target_actor, actor.network, self.target_rate)
        return state._replace(
            actor=actor, target_actor=target_actor
        ), metrics | critic_metrics | actor_metrics

    def compute_critic_target(self, state: MOOSEState, batch: Transition) -> tuple[Array, Metrics]:
        """Return the value of `batch.action` followed by the target actor, bootstrapped at the horizon."""
        rollouts = simulate_actor(state, state.target_actor, batch.obs, self.horizon, batch.action)
        rollouts, penalty, uncertainty = self.penalize_uncertainty(state, rollouts)
        rewards = self._subtract_penalty(state, rollouts.reward, penalty)
        final_state = rollouts.next_state[-1]
        final_values = state.target_critics(final_state, state.target_actor.apply_head(final_state))
        final_value = blend_min_max(final_values.clip(*state.return_bounds), self.min_critic_weight)
        next_values = jnp.broadcast_to(final_value, rewards.shape)
        returns = compute_lambda_returns(rewards, self.discount * rollouts.survival, next_values, td_lambda=1)
        target = blend_min_mean(returns[0], self.pessimism)
        return target, {"imagined_return": target.mean(), "penalty": penalty.mean(), "doubt": uncertainty}

    def penalize_uncertainty(
        self, state: MOOSEState, rollouts: Trajectories
    ) -> tuple[Trajectories, Array, Array]:
        """Give steps outside the support a probability of terminating with the lowest return.

        Return the adjusted rollouts, each step's support penalty, and the model uncertainty in [0, 1].
        """
        penalty = self.support_penalty.compute_penalty(
            state.vae.network, state.support_error_moments, rollouts.state, rollouts.action
        )
        # Members that are fitted to noise disagree for that reason alone, so more disagreement is tolerated.
        noise_factor = jnp.sqrt(jnp.maximum(state.mean_dynamics_loss / NOISE_LOSS_THRESHOLD, 1))
        disagreement = stop_gradient(state.ensemble.network.compute_disagreement(rollouts))
        uncertainty = jax.nn.sigmoid(6 * jnp.log(disagreement / (REFERENCE_DISAGREEMENT * noise_factor)))
        valid_probability = jnp.exp(-self.uncertainty_weight * HAZARD_RATE * uncertainty * penalty)
        min_return = state.return_bounds[0]  # A failure is followed by this return too.
        reward = rollouts.reward + rollouts.failure * self.discount * min_return
        reward = valid_probability * reward + (1 - valid_probability) * min_return
        adjusted = rollouts._replace(reward=reward, survival=valid_probability * rollouts.survival)
        return adjusted, penalty, uncertainty

    def compute_cloning_cost(
        self, state: MOOSEState, states: Array, actions: Array, uncertainty: Array
    ) -> Array:
        """Return the cost of deviating from the behavior clone, which is proportional to `uncertainty`."""
        scaler = state.ensemble.network.action_scaler
        deviation = scaler(actions) - scaler(state.behavior_clone.network.apply_head(states))
        return self.uncertainty_weight * CLONING_WEIGHT * uncertainty * (deviation**2).mean(-1)

    def _subtract_penalty(self, state: MOOSEState, rewards: Array, penalty: Array) -> Array:
        return rewards - self.support_penalty.weight * state.ensemble.network.reward_scaler.std * penalty
