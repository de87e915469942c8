"""Discrete BCQ (Fujimoto, Conti, Ghavamzadeh, Pineau 2019; arXiv 1910.01708).

Double Q-learning whose maximum covers only the actions that the behavior policy plausibly takes.
One encoder feeds two networks: the Q-values, and an imitation of the logged actions.
"""

from typing import NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from headstart.algorithms.base import DISCRETE_ACTIONS, Algorithm, AlgorithmCapabilities, AlgorithmFamily
from headstart.algorithms.offline.value_learning import COMMON_PAPER_OPTIONS, ValueLearningConfig
from headstart.core.config import declare_group, declare_option
from headstart.core.schema import register_schema
from headstart.core.spaces import has_images
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, TrainingPhase, UpdateStep
from headstart.networks.actors import GreedyActor
from headstart.networks.critics import gather_action_values
from headstart.networks.encoders import ConvArchitecture, ObservationEncoder
from headstart.networks.layers import MLP, Scaler
from headstart.networks.optimizer import OptimizerConfig, TrainState, update_target_network
from headstart.networks.returns import ReturnScaler
from headstart.policies.base import Policy

PAPER_OPTIONS = COMMON_PAPER_OPTIONS | dict(
    threshold=0.3, bound_values=False, huber_delta=1.0, logit_penalty=0.01, convolutions="nature",
    image_hidden=(512,),
)  # fmt: skip


@register_schema("bcq.state")
class BCQState(NamedTuple):
    actor: TrainState[GreedyActor]
    target_actor: GreedyActor
    value_scaler: Scaler
    return_scaler: ReturnScaler


@final
class BCQ(Algorithm[BCQState]):
    name = "bcq"
    summary = "Q-learning restricted to the actions that the logged controller plausibly takes."
    capabilities = AlgorithmCapabilities(family=AlgorithmFamily.OFFLINE, action_kinds=DISCRETE_ACTIONS)
    presets = {"paper": PAPER_OPTIONS}

    bound_values: bool = declare_option(True, "Clip bootstrap values to the returns that the rewards allow.")
    threshold: float = declare_option(
        0.7,
        "Minimum probability of an action relative to the most probable one: 0 allows all, 1 clones.",
        at_least=0,
        at_most=1,
    )
    huber_delta: float = declare_option(100.0, "Huber threshold of the TD error, in scaled rewards.", above=0)
    logit_penalty: float = declare_option(0.01, "Weight of the mean squared imitation logit.", at_least=0)
    target_copy_interval: int = declare_option(
        0, "Updates between hard target copies; 0 uses Polyak averaging.", key="target_every", at_least=0
    )
    convolutions: ConvArchitecture = declare_option(
        "halving", "For images: strided layers until the image is small, or the layers of the DQN paper."
    )
    image_hidden_sizes: tuple[int, ...] = declare_option(
        (), "Hidden layer sizes after the convolutions. Default: --hidden.", key="image_hidden", at_least=1
    )
    value_learning: ValueLearningConfig = declare_group(ValueLearningConfig, policy_updates=60_000)
    optimizer: OptimizerConfig = declare_group(OptimizerConfig)

    def initialize_state(self, task: TaskSpec, rng: np.random.Generator) -> BCQState:
        config = self.value_learning
        encoder = ObservationEncoder(task, rng, self.convolutions)
        hidden_sizes = config.hidden_sizes
        if has_images(task.observation_space) and self.image_hidden_sizes:
            hidden_sizes = self.image_hidden_sizes
        layer_sizes = [encoder.output_size, *hidden_sizes, task.action_space.size]
        q_network = MLP(layer_sizes, config.activation, rng, output_gain=0.1, layer_norm=config.layer_norm)
        imitation_network = MLP(layer_sizes, config.activation, rng, output_gain=0.1)
        actor = GreedyActor(encoder, q_network, task.action_space, imitation_network, self.threshold)
        return BCQState(
            actor=self.optimizer.create_train_state(actor, config.effective_critic_learning_rate),
            target_actor=actor,
            value_scaler=config.create_value_scaler(task),
            return_scaler=config.create_return_scaler(task),
        )

    def get_phases(self) -> list[TrainingPhase[BCQState]]:
        return [self.value_learning.create_policy_phase(self.update_state)]

    def build_policy(self, state: BCQState) -> Policy:
        return state.actor.network

    def update_state(
        self, state: BCQState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[BCQState, Metrics]:
        target = state.return_scaler.compute_target(batch, self.compute_next_value(state, batch))
        actor, metrics = state.actor.apply_gradient_step(
            lambda network: self.compute_loss(network, state, batch, target), step
        )
        if self.target_copy_interval:
            is_copy_due = (step.update_count + 1) % self.target_copy_interval == 0
            target_actor = jax.tree.map(
                lambda new, old: jnp.where(is_copy_due, new, old), actor.network, state.target_actor
            )
        else:
            target_rate = self.value_learning.target_rate
            target_actor = update_target_network(state.target_actor, actor.network, target_rate)
        return state._replace(actor=actor, target_actor=target_actor), metrics

    def compute_next_value(self, state: BCQState, batch: Transition) -> Array:
        """Return the target network's value of the next action that the online network selects."""
        online, target = state.actor.network, state.target_actor
        next_action = online.select_action_index(online.encoder(batch.next_obs))
        outputs = target.q_network(target.encoder(batch.next_obs))
        next_value = state.value_scaler.denormalize_values(gather_action_values(outputs, next_action))
        return next_value.clip(*state.return_scaler.return_bounds) if self.bound_values else next_value

    def compute_loss(
        self, actor: GreedyActor, state: BCQState, batch: Transition, target: Array
    ) -> tuple[Array, Metrics]:
        assert actor.imitation_network is not None
        features = actor.encoder(batch.obs)
        value = state.value_scaler.denormalize_values(
            gather_action_values(actor.q_network(features), batch.action)
        )
        logits = actor.imitation_network(features)
        losses = {
            "critic_loss": optax.huber_loss(value, target, delta=self.huber_delta).mean(),
            "cloning_loss": -gather_action_values(jax.nn.log_softmax(logits), batch.action).mean(),
        }
        total_loss = sum(losses.values(), self.logit_penalty * jnp.mean(logits**2))
        return total_loss, losses | state.return_scaler.compute_value_metrics(value)
