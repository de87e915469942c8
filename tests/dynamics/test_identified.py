import jax
import numpy as np
import pytest

import headstart as hs
from headstart.core.history import HistoryLengths
from headstart.data.history import add_history
from headstart.dynamics.base import simulate_control_law
from headstart.dynamics.ensemble import Ensemble
from headstart.dynamics.identified import IdentifiedDynamics, identify_dynamics
from support.loop_logs import LOOP_OPTIONS, create_loop_frame

OPTIONS = LOOP_OPTIONS | {"hold": {"PV": "SP"}, "exogenous": ["FLOW"], "bounds": {"OP": (30, 50)}}


@pytest.fixture(scope="module")
def log():
    return hs.read_log(create_loop_frame(500), **OPTIONS)


def test_members_reproduce_the_logged_setpoint_responses(log):
    history_log, horizon = add_history(log, HistoryLengths(6, 7)), 12
    ensemble = Ensemble(history_log.build_task_spec(), 3, (4,), "silu", np.random.default_rng(0))
    model = IdentifiedDynamics(ensemble, identify_dynamics(log, history_log.history, 3, seed=0))
    rows = np.arange(horizon)[:, None] + [62, 122, 182]
    actions = log.action_space.encode_action(log.action[rows])[:, None].repeat(3, axis=1)

    @jax.jit
    def simulate_actions(actions):
        start = model.encode_observation(history_log.obs[rows[0]])
        steps = simulate_control_law(model, lambda _, state, index: (None, actions[index]), start, horizon)
        return model.decode_observation(steps.next_state), steps.reward

    observations, rewards = simulate_actions(actions)
    assert np.ptp(log.next_obs[rows, 1], axis=0).max() > 2
    assert abs(observations[..., 1] - log.next_obs[rows, 1][:, None]).max() < 0.3
    assert abs(rewards - log.reward[rows][:, None]).max() < 0.3
    assert np.ptp(observations[..., 1], axis=1).max() > 0


def test_moose_needs_a_history_that_covers_the_dead_time(log):
    with pytest.raises(hs.InputError, match=r"--history.*got 1"):
        hs.train(hs.MOOSE(dynamics="identified"), log, history=1)
