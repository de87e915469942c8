"""The defaults of `moose` that depend on its mode, and the settings of its paper."""

from typing import Any

from headstart.networks.optimizer import CONSTANT_RATE_ADAM

MODE_DEFAULT: Any = None  # The option's default depends on `mode`.
DEFAULTS_BY_MODE = {
    "search": dict(
        batch_size=32, horizon=20, policy_updates=1000, learning_rate=3e-3, critic_learning_rate=3e-3
    ),
    "critic": dict(
        batch_size=128, horizon=5, policy_updates=4000, learning_rate=5e-4, critic_learning_rate=1e-2
    ),
}
PAPER_OPTIONS = dict(
    hidden=(256,) * 4, activation="relu", batch_size=100, policy_updates=500_000, learning_rate=1e-4,
    horizon=5, terminal_value=False, clone_first=False,
    caution=0, first_action_noise=0, critic_learning_rate=1e-3, target_rate=0.005,
    members=5, model_hidden=(256,) * 4, model_updates=100_000, model_learning_rate=1e-4,
    model_batch_size=256, model_loss="mse", model_weight_decay=0,
    relative_penalty=False, vae_hidden=(750, 750), vae_latents="twice-actions",
    vae_batch_size=100, vae_updates=500_000, vae_learning_rate=1e-4, **CONSTANT_RATE_ADAM,
)  # fmt: skip
