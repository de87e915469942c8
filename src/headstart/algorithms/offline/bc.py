"""Behavior cloning: supervised learning of the logged actions. It needs no reward."""

from typing import final

import numpy as np
from jax import Array

from headstart.algorithms.base import ALL_ACTIONS, Algorithm, AlgorithmCapabilities, AlgorithmFamily
from headstart.core.config import declare_group, declare_option
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, TrainingPhase, UpdateStep
from headstart.networks.actors import CloningActor, create_actor
from headstart.networks.layers import Activation
from headstart.networks.optimizer import CONSTANT_RATE_ADAM, OptimizerConfig, TrainState
from headstart.policies.base import Policy

type BCState = TrainState[CloningActor]

# Behavior cloning has no single paper. These are the options of the usual offline RL baseline.
PAPER_OPTIONS = dict(
    hidden=(256, 256), activation="relu", batch_size=100, learning_rate=1e-3, policy_updates=500_000,
    **CONSTANT_RATE_ADAM,
)  # fmt: skip


@final
class BC(Algorithm[BCState]):
    name = "bc"
    summary = "Behavior cloning: imitates the controller in the log."
    capabilities = AlgorithmCapabilities(
        family=AlgorithmFamily.OFFLINE, action_kinds=ALL_ACTIONS, needs_reward=False
    )
    presets = {"paper": PAPER_OPTIONS}

    hidden_sizes: tuple[int, ...] = declare_option(
        (64, 64), "Hidden layer sizes.", key="hidden", is_common=True, at_least=1
    )
    activation: Activation = declare_option("silu", "Activation function of the hidden layers.")
    batch_size: int = declare_option(256, "Transitions per update.", is_common=True, at_least=1)
    learning_rate: float = declare_option(5e-3, "Peak learning rate.", is_common=True, above=0)
    policy_updates: int = declare_option(
        6000, "Planned updates; also the length of the schedule.", is_common=True, at_least=1
    )
    optimizer: OptimizerConfig = declare_group(OptimizerConfig)

    def initialize_state(self, task: TaskSpec, rng: np.random.Generator) -> BCState:
        actor = create_actor(task, self.hidden_sizes, self.activation, rng)
        return self.optimizer.create_train_state(actor, self.learning_rate)

    def get_phases(self) -> list[TrainingPhase[BCState]]:
        return [TrainingPhase("policy", self.policy_updates, (self.batch_size,), self.update_state)]

    def build_policy(self, state: BCState) -> Policy:
        return state.network

    def update_state(
        self, state: BCState, batch: Transition, step: UpdateStep, key: Array
    ) -> tuple[BCState, Metrics]:
        return state.apply_gradient_step(
            lambda actor: actor.compute_cloning_loss(batch.obs, batch.action), step
        )
