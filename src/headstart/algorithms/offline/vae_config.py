"""Options of the VAE that `plas` and `moose` fit to the log in their support phase."""

from collections.abc import Callable

from jax import Array

from headstart.core.config import Config, declare_option
from headstart.core.transition import Transition
from headstart.core.updates import Metrics, TrainingPhase, UpdateStep


class VAEConfig(Config):
    hidden_sizes: tuple[int, ...] = declare_option(
        (64, 64), "Hidden layer sizes of the VAE.", key="vae_hidden", at_least=1
    )
    batch_size: int = declare_option(256, "Transitions per VAE update.", key="vae_batch_size", at_least=1)
    update_count: int = declare_option(5000, "Updates in the support phase.", key="vae_updates", at_least=1)
    learning_rate: float = declare_option(
        5e-3, "Peak learning rate in the support phase.", key="vae_learning_rate", above=0
    )
    kl_weight: float = declare_option(0.5, "Weight of the VAE's KL term.", at_least=0)

    def create_support_phase[State](
        self, update_state: Callable[[State, Transition, UpdateStep, Array], tuple[State, Metrics]]
    ) -> TrainingPhase[State]:
        return TrainingPhase("support", self.update_count, (self.batch_size,), update_state)
