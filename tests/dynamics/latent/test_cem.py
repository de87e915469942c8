"""The cross-entropy planner."""

import jax.numpy as jnp
import numpy as np

from headstart.dynamics.latent.cem import CEMPlanner, predict_returns
from headstart.dynamics.latent.model import HeadPrediction
from support.world_models import KEY


class IntegratorWorldModel:
    """A world model in which the action is added to the latent, and the reward is minus its square."""

    def __init__(self, continue_probability=1.0):
        self.model, self.rssm, self.continue_probability = self, self, continue_probability
        self.sample_noise, self.map_action = lambda *_: None, lambda action, previous: action
        self.compute_prior_step = lambda latent, action, noise=None: latent + action

    def predict_heads(self, latent):
        return HeadPrediction(-(latent[..., 0] ** 2), self.continue_probability, -10.0)


def test_planner_finds_best_bounded_action_for_each_latent():
    planner = CEMPlanner(3, 8, 300, 30, noise_correlation=0, is_guided=False, samples_states=False)
    actions = planner.plan_action(
        IntegratorWorldModel(), None, jnp.array([[0.5], [-0.2], [5.0]]), jnp.zeros((3, 1)), KEY
    )
    np.testing.assert_allclose(actions[:, 0], [-0.5, 0.2, -1], atol=0.05)
    total = predict_returns(
        IntegratorWorldModel(0.5), lambda x: x / 4, jnp.zeros(1), jnp.zeros(1), jnp.full((2, 1), 3.0), None
    )
    assert total == -1 + (0.5 * -4 + 0.5 * -10)
