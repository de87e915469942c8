"""Properties of every gradient-trained offline algorithm. A new registry entry is covered automatically."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import onnx
import pytest
from safetensors.numpy import load_file

import headstart as hs
from headstart.replay.samplers import UniformSampler
from headstart.training.compiled_phase import apply_update
from support.toys import create_level_log, create_small_offline_algorithm, run_onnx_policy

UPDATES = 130
VARIANTS = {"moose": [{"mode": "critic", "support": "conditional"}], "plas": [{"perturbation": "0.05"}]}


class Case(NamedTuple):
    name: str
    discrete: bool
    settings: dict

    def create_log(self, terminal=False):
        """An action above 20 has reward 1 and ends the episode; any other has reward 0.5 and continues it.

        If that end is terminal, continuing is optimal. If it is a time limit, ending is. The tests share this
        log because each other one needs its own compilation.
        """
        log = create_level_log(discrete=self.discrete)
        is_end = log.action.ravel() > 20
        reward = np.float32(0.5 + is_end / 2)
        return replace(log, reward=reward, terminated=is_end & terminal, truncated=is_end & (not terminal))

    def train_policy(self, out=None, terminal=False, updates=UPDATES, **options):
        method = create_small_offline_algorithm(self.name, **self.settings)
        return hs.train(
            method, self.create_log(terminal), out=out, updates=updates, force_onnx=True, **options
        )

    def __str__(self):
        return "-".join([self.name, "discrete" * self.discrete, *self.settings.values()])


CASES = [
    Case(name, kind == "discrete", settings)
    for name, method in hs.METHODS.items()
    if name not in ("auto", "pi") and method.capabilities.family == "offline"
    for kind in method.capabilities.action_kinds
    for settings in [{}, *VARIANTS.get(name, [])]
]


for_each_case = pytest.mark.parametrize("case", CASES, ids=str)
FIRST_CASES = {case.name: case for case in reversed(CASES)}  # one of each method


@pytest.fixture(scope="module")
def get_run(tmp_path_factory):
    """Each case is trained once, by the first test that needs it."""
    runs = {}

    def get_cached_run(case):
        if str(case) not in runs:
            runs[str(case)] = case.train_policy(tmp_path_factory.mktemp("run"))
        return runs[str(case)]

    return get_cached_run


@pytest.fixture
def run(case, get_run):
    return get_run(case)


@pytest.fixture(scope="module")
def obs():
    return create_level_log(row_count=50, seed=1).obs


def have_equal_states(first, second):
    a, b = (load_file(directory / "checkpoint/state.safetensors") for directory in (first, second))
    return a.keys() == b.keys() and all(np.array_equal(a[name], b[name]) for name in a)


def test_saved_policies_act_identically_in_a_new_process(get_run, obs, tmp_path):
    runs = [get_run(case) for case in CASES]
    np.save(tmp_path / "obs.npy", obs)
    program = "import sys, numpy as np, headstart as hs\n"
    program += "np.savez('out.npz', *(hs.load(run).act(np.load('obs.npy')) for run in sys.argv[1:]))"
    subprocess.run([sys.executable, "-c", program, *(run.path for run in runs)], cwd=tmp_path, check=True)
    with np.load(tmp_path / "out.npz") as actions:
        for case, run, loaded_actions in zip(CASES, runs, actions.values(), strict=True):
            run.policy.reset()
            np.testing.assert_array_equal(loaded_actions, run.policy.act(obs), err_msg=str(case))


@pytest.mark.parametrize("case", [FIRST_CASES["bc"], FIRST_CASES["plas"]], ids=str)
def test_another_seed_gives_another_result(case, run, tmp_path):
    """The next test shows that the same seed gives the same one."""
    assert not have_equal_states(run.path, case.train_policy(tmp_path, seed=1).path)


@pytest.mark.parametrize("case", list(FIRST_CASES.values()), ids=str)
def test_interruption_in_each_phase_and_a_raised_budget_equal_an_uninterrupted_run(case, run, tmp_path):
    interrupted = set()

    def interrupt_each_phase(event):
        if event.phase_name not in interrupted:
            interrupted.add(event.phase_name)
            raise KeyboardInterrupt

    for _ in create_small_offline_algorithm(case.name).get_phases():
        with pytest.raises(KeyboardInterrupt):
            case.train_policy(tmp_path, on_progress=interrupt_each_phase)
    assert case.train_policy(tmp_path, updates=37).summary["updates"] == 37
    assert not have_equal_states(run.path, tmp_path)
    assert case.train_policy(tmp_path).summary["updates"] == UPDATES
    assert have_equal_states(run.path, tmp_path)
    assert (tmp_path / "policy.onnx").read_bytes() == (run.path / "policy.onnx").read_bytes()


@pytest.mark.parametrize("batch", [1, 7])
@for_each_case
def test_onnx_agrees_with_the_policy_in_jax_and_in_python(case, run, obs, batch):
    policy = hs.load(run.path)
    state = np.zeros((batch, policy.guarded_policy.state_size), np.float32)
    outputs = run_onnx_policy(run.path, obs=obs[:batch], **{"state": state} if state.size else {})
    in_jax = [run.policy.guarded_policy.policy.compute_action(state[0], row, None)[1] for row in obs[:batch]]
    np.testing.assert_allclose(outputs["action"], in_jax, rtol=0, atol=1e-5 * 20)
    np.testing.assert_array_equal(outputs["action"], policy.act(obs[:batch]))
    assert outputs["action"].shape == ((batch,) if case.discrete else (batch, 1))
    assert outputs["action"].dtype == (np.int64 if case.discrete else np.float32)
    assert outputs["ok"].tolist() == [True] * batch
    assert not [node for node in onnx.load(run.path / "policy.onnx").graph.node if "Random" in node.op_type]


@for_each_case
def test_actions_stay_in_bounds_for_extreme_observations(case, run):
    rng = np.random.default_rng(0)
    extreme_obs = (rng.normal(size=(500, 2)) * 10.0 ** rng.uniform(-3, 12, (500, 2))).astype(np.float32)
    unguarded = np.array(
        run.policy.guarded_policy.policy.compute_action(
            np.zeros((500, run.policy.guarded_policy.state_size)), extreme_obs, None
        )[1]
    )
    guarded = hs.load(run.path).act(np.vstack([extreme_obs, [[np.nan, 0], [np.inf, -np.inf]]]))
    for actions in (unguarded, guarded):
        assert (
            np.isin(actions, [10, 20, 30]).all()
            if case.discrete
            else ((actions >= 10) & (actions <= 30)).all()
        )


@pytest.mark.parametrize("case", [case for case in CASES if "perturbation" not in case.settings], ids=str)
def test_time_limit_bootstraps_and_a_terminal_state_does_not(case):
    obs = np.c_[np.linspace(985, 1015, 9), np.zeros(9)]
    at_termination, at_time_limit = (
        case.train_policy(terminal=terminal, updates=500).policy.act(obs) for terminal in (True, False)
    )
    if hs.METHODS[case.name].capabilities.needs_reward:
        assert (at_termination <= 20).all()
        assert (at_time_limit > 20).all()
    else:  # with no values to bootstrap, the kind of end must not matter
        np.testing.assert_array_equal(at_termination, at_time_limit)


@pytest.mark.parametrize(
    "case", [case for case in CASES if "paper" in hs.METHODS[case.name].presets], ids=str
)
def test_paper_preset_traces_an_update_of_each_phase(case):
    method, log = hs.METHODS[case.name].preset("paper", **case.settings), case.create_log()
    assert method != hs.METHODS[case.name](**case.settings)
    state = method.initialize_state(log.build_task_spec(), np.random.default_rng(0))
    for phase in method.get_phases():
        arguments = state, UniformSampler(log.build_transitions()), jax.random.key(0), 0
        next_state, metrics, _ = jax.eval_shape(partial(apply_update, phase), *arguments)
        assert jax.tree.structure(next_state) == jax.tree.structure(state)
        assert {metric.shape for metric in metrics.values()} == {()}
