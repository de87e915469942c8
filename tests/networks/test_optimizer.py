import jax
import jax.numpy as jnp
import numpy as np
import pytest

from headstart.core.updates import UpdateStep
from headstart.networks.optimizer import OptimizerConfig, update_target_network

FIRST_STEP = UpdateStep(0, 0)


def compute_first_step(**options):
    """Return the weights after one step from [1, -1] with the gradient [4, -4] and the rate 0.1."""
    config = OptimizerConfig(**{"schedule": "constant", "max_gradient_norm": 0} | options)
    state = config.create_train_state(jnp.array([1.0, -1.0]), 0.1)
    return state.apply_gradient_step(lambda weights: ((2 * weights**2).sum(), None), FIRST_STEP)[0].network


@pytest.mark.parametrize(("name", "step_size"), [("adam", 0.1), ("radam", 0.4), ("sgd", 0.4)])
def test_first_step_has_the_expected_size(name, step_size):
    """Adam moves by the learning rate. RAdam has no variance estimate yet, and moves like SGD."""
    np.testing.assert_allclose(compute_first_step(optimiser=name), [1 - step_size, step_size - 1], rtol=1e-5)


def test_element_clipping_precedes_weight_decay_and_norm_clipping():
    options = {"optimiser": "sgd", "max_gradient": 2, "weight_decay": 0.5}
    np.testing.assert_allclose(compute_first_step(**options), [0.75, -0.75], rtol=1e-5)
    clipped = compute_first_step(**options, max_gradient_norm=np.sqrt(2))
    np.testing.assert_allclose(clipped, [0.9, -0.9], rtol=1e-5)


def test_optimizer_state_layout_is_independent_of_clipping_and_weight_decay():
    configs = OptimizerConfig(max_gradient_norm=0), OptimizerConfig(max_gradient=1, weight_decay=1)
    first, second = (config.create_train_state(np.ones(2), 1).optimizer_state for config in configs)
    assert jax.tree.structure(first) == jax.tree.structure(second)


def test_target_update_interpolates_by_the_rate():
    assert update_target_network(2.0, 10.0, 0.25) == 4


@pytest.mark.parametrize(("schedule", "decay"), [("cosine", 0.75), ("linear", 2 / 3)])
def test_schedule_warms_up_and_then_decays(schedule, decay):
    steps = [UpdateStep(0, 0), UpdateStep(99, 0), UpdateStep(99, 1 / 3), UpdateStep(99, 1)]
    multipliers = [OptimizerConfig(schedule=schedule).compute_rate_multiplier(step) for step in steps]
    np.testing.assert_allclose(multipliers, [0.05, 1, 0.03 + 0.97 * decay, 0.03], rtol=1e-5)


def test_microbatch_step_equals_full_batch_step():
    state = OptimizerConfig(optimiser="sgd", max_gradient_norm=0).create_train_state(jnp.ones(3), 1)
    batch = jnp.array(np.random.default_rng(0).normal(size=(12, 3)))

    def compute_loss(weights, rows):
        return ((rows @ weights) ** 2).mean(), rows.mean()

    expected, expected_mean = state.apply_microbatch_gradient_step(compute_loss, batch, 1, FIRST_STEP)
    actual, actual_mean = state.apply_microbatch_gradient_step(compute_loss, batch, 8, FIRST_STEP)
    np.testing.assert_allclose([*actual.network, actual_mean], [*expected.network, expected_mean], rtol=1e-5)
