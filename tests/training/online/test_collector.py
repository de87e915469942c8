"""How a run steps its environment, and what it stores of those steps."""

import os
import signal

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import headstart as hs
from support.plants import CounterEnv, RecordingWrapper, create_small_algorithm
from support.toys import LevelEnv

DDPG = create_small_algorithm("ddpg")


def read_experience(run_directory):
    return hs.read_log(run_directory / "experience.parquet")


def replace_result(target_step, index, value):
    """Return a `transform_step` that replaces one element of the result of step `target_step`."""
    return lambda step, result: (
        (*result[:index], value, *result[index + 1 :]) if step == target_step else result
    )


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_autoreset_modes_store_the_same_transitions_and_none_crosses_a_reset(mode, tmp_path, disable_updates):
    envs = [RecordingWrapper(CounterEnv(2)), RecordingWrapper(CounterEnv(3))]
    vector_env = SyncVectorEnv([lambda env=env: env for env in envs], copy=False, autoreset_mode=mode)
    run = hs.train(DDPG, env=vector_env, steps=30, out=tmp_path)
    log = read_experience(tmp_path)
    assert 29 <= len(log) == run.summary["real_steps"] == sum(len(env.actions) for env in envs) <= 30
    np.testing.assert_array_equal([log.next_obs[:, 0], log.reward], [log.obs[:, 0] + 1] * 2)
    np.testing.assert_array_equal(log.terminated, log.reward == 3)
    assert {(row["length"], row["return"], row["success"]) for row in run.episodes} == {(2, 3, 0), (3, 6, 1)}
    assert sorted(log.action[:, 0]) == sorted(np.ravel(envs[0].actions + envs[1].actions))


def test_final_observation_overwritten_by_reset_is_refused():
    class ArrayReusingEnv(CounterEnv):
        count = np.zeros(1, np.float32)

        def reset(self, seed=None, options=None):
            self.count[:] = 0
            return self.count, {}

    with pytest.raises(hs.InputError, match="autoreset_mode"):
        hs.train(DDPG, env=SyncVectorEnv([lambda: ArrayReusingEnv(2)], autoreset_mode="SameStep"), steps=9)


def test_action_repeat_sums_rewards_within_an_episode_and_is_part_of_the_policy(tmp_path):
    env = RecordingWrapper(CounterEnv(5))
    algorithm = create_small_algorithm("ddpg", action_repeat=3, warmup_steps=10)
    run = hs.train(algorithm, env=env, steps=101, out=tmp_path)
    assert (run.summary["real_steps"], len(env.actions)) == (100, 100)
    assert read_experience(tmp_path).reward[:4].tolist() == [1 + 2 + 3, 4 + 5] * 2
    actions = [hs.load(tmp_path).act([0.0])[0]] + [run.policy.act([float(step)])[0] for step in range(4)]
    assert actions[0] == actions[1] == actions[2] == actions[3] != actions[4]


def test_hardware_run_updates_between_episodes_and_obeys_its_budget_and_guards(tmp_path):
    env = RecordingWrapper(LevelEnv(), replace_result(145, 0, np.array([1090.0])))
    guards = {"max_change": {0: 2}, "fallback": {0: 20}, "valid": {0: (900, 1080)}}
    options = {"env": env, "rig": True, "out": tmp_path, "every": 10, **guards}
    run = hs.train(DDPG, steps=207, callback=lambda _: env.calls.append("callback"), **options)
    assert (env.calls.count("step"), env.calls.count("reset"), run.summary["updates"]) == (207, 11, 207)
    callback_steps = {
        env.calls[:index].count("step") for index, call in enumerate(env.calls) if call == "callback"
    }
    assert callback_steps == {100, 120, 140, 160, 180, 200}
    np.testing.assert_array_equal(read_experience(tmp_path).action, np.float32(env.actions))
    assert (env.actions[145], run.summary["fallback_steps"]) == (20, 1)

    run = hs.train(DDPG, steps=1500, **options)  # the truncated episode is not replayed
    log = read_experience(tmp_path)
    assert (len(env.actions), len(log), run.summary["real_steps"]) == (1500, 1500, 1500)
    for actions in np.split(np.ravel(env.actions), np.cumsum(log.compute_episode_lengths())[:-1]):
        assert (abs(np.diff(actions, prepend=20)) <= 2 + 1e-5)[actions != 20].all()
    assert hs.evaluate(tmp_path, LevelEnv()).mean_return > -80


def test_fallback_preempts_a_repeated_action_and_interrupt_starts_no_new_episode():
    env = RecordingWrapper(LevelEnv(), replace_result(1, 0, np.array([5000.0])))
    with pytest.raises(KeyboardInterrupt):
        hs.train(
            create_small_algorithm("ddpg", action_repeat=4), env=env, rig=True, steps=99, fallback={0: 10},
            on_progress=lambda event: os.kill(os.getpid(), signal.SIGINT),
        )  # fmt: skip
    assert env.actions[0] != env.actions[1] == 10
    assert env.calls == ["reset"] + ["step"] * 20


def raise_timeout(step, result):
    if step == 150:
        raise TimeoutError("the bus is down")
    return result


def send_interrupt(step, result):
    if step == 149:
        os.kill(os.getpid(), signal.SIGINT)
    return result


@pytest.mark.parametrize(
    ("transform_step", "error_type", "pattern"),
    [
        (raise_timeout, TimeoutError, "the bus is down"),
        (send_interrupt, KeyboardInterrupt, None),
        (replace_result(150, 0, np.array([np.nan])), hs.InputError, "step 150.* NaN for 'obs_0'"),
        (replace_result(150, 1, np.inf), hs.InputError, "reward=inf .*step 150"),
        (replace_result(150, 0, [1, 2]), hs.InputError, r"\[1, 2\].*observation space"),
    ],
)
def test_experience_is_saved_whatever_stops_the_run(transform_step, error_type, pattern, tmp_path):
    with pytest.raises(error_type, match=pattern):
        hs.train(DDPG, env=RecordingWrapper(LevelEnv(), transform_step), steps=200, out=tmp_path)
    saved = read_experience(tmp_path)
    assert len(saved) == 149
    if error_type is TimeoutError:
        hs.train(DDPG, env=LevelEnv(), steps=200, out=tmp_path)
        np.testing.assert_array_equal(read_experience(tmp_path).obs[:149], saved.obs)
        assert len(read_experience(tmp_path)) == 200


def test_irreproducible_episode_is_truncated_and_not_replayed(tmp_path):
    class UnseededLevelEnv(LevelEnv):
        def reset(self, seed=None, options=None):
            return super().reset()

    env = RecordingWrapper(UnseededLevelEnv())
    for steps in (3, 30):
        hs.train(DDPG, env=env, steps=steps, out=tmp_path)
    assert (len(env.actions), read_experience(tmp_path).compute_episode_lengths().tolist()) == (
        30,
        [3, 20, 7],
    )


def test_divergence_keeps_the_experience_and_stops_before_the_next_action(tmp_path):
    env = RecordingWrapper(LevelEnv())
    with pytest.raises(hs.DivergedError, match=r"update 100.*\n.*checkpoint"):
        hs.train(create_small_algorithm("ddpg", learning_rate=1e30), env=env, steps=900, out=tmp_path)
    assert len(read_experience(tmp_path)) == len(env.actions) == 200
