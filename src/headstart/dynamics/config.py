"""The options and the update step for fitting an `Ensemble`."""

import numpy as np

from headstart.core.config import Config, declare_option
from headstart.core.task_spec import TaskSpec
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, UpdateStep
from headstart.dynamics.ensemble import DynamicsLoss, Ensemble
from headstart.networks.layers import Activation
from headstart.networks.optimizer import OptimizerConfig, TrainState


class EnsembleConfig(Config):
    """Options of the dynamics ensemble."""

    activation: Activation = declare_option("silu", "Activation function of every network.")
    member_count: int = declare_option(3, "Number of models in the ensemble.", key="members", at_least=2)
    hidden_sizes: tuple[int, ...] = declare_option(
        (64, 64), "Hidden layer sizes of the models.", key="model_hidden", at_least=1
    )
    batch_size: int = declare_option(
        128, "Transitions per ensemble member and update.", key="model_batch_size", at_least=1
    )
    update_count: int = declare_option(7000, "Updates in the model phase.", key="model_updates", at_least=1)
    learning_rate: float = declare_option(
        1e-2, "Peak learning rate of the models.", key="model_learning_rate", above=0
    )
    loss: DynamicsLoss = declare_option(
        "huber", "Dynamics loss; huber is robust to sudden jumps.", key="model_loss"
    )
    weight_decay: float = declare_option(
        10.0, "Regularization toward linear dynamics on small logs.", key="model_weight_decay", at_least=0
    )

    @property
    def batch_shape(self) -> tuple[int, int]:
        return self.member_count, self.batch_size

    def create_train_state(
        self,
        task: TaskSpec,
        optimizer: OptimizerConfig,
        rng: np.random.Generator,
        is_for_evaluation: bool = False,
    ) -> TrainState[Ensemble]:
        ensemble = Ensemble(
            task, self.member_count, self.hidden_sizes, self.activation, rng, is_for_evaluation
        )
        return optimizer.create_train_state(ensemble, self.learning_rate)

    def update_ensemble(
        self, ensemble: TrainState[Ensemble], batch: Transition, step: UpdateStep
    ) -> tuple[TrainState[Ensemble], Metrics]:
        """Take one gradient step on a batch whose leading axes are `batch_shape`."""
        return ensemble.apply_gradient_step(
            lambda network: network.compute_loss(batch, self.loss, self.weight_decay), step
        )
