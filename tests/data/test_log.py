"""Construction of a `Log` from arrays, and its content hash."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import headstart as hs


def create_arrays(**overrides):
    obs = np.arange(5.0)[:, None]
    arrays = {"obs": obs[:-1], "action": [0.0, 1, 0, 1], "reward": np.ones(4), "next_obs": obs[1:]}
    return arrays | {"terminated": np.zeros(4), "truncated": np.zeros(4)} | overrides


def create_log(**overrides):
    return hs.Log.from_arrays(**create_arrays(**overrides))


def test_last_row_is_kept_and_truncated():
    log = create_log()
    assert not log.terminated.any()
    assert log.truncated.tolist() == [False, False, False, True]
    assert (log.obs[-1, 0], log.next_obs[-1, 0], log.mean_return, log.notes) == (3, 4, 4, ())


def test_episode_count_includes_one_step_episodes():
    assert create_log(terminated=[1, 1, 0, 1]).episode_count == 3


def test_from_arrays_copies_its_inputs():
    arrays = create_arrays(reward=np.ones(4, np.float32))
    log = hs.Log.from_arrays(**arrays)
    arrays["obs"] += 1
    arrays["reward"] += 1
    assert (log.obs[0, 0], log.reward[0]) == (0, 1)


def test_discontinuity_without_end_flag_starts_a_segment_and_adds_a_note():
    log = create_log(next_obs=[1, 9, 3, 4])
    assert log.compute_segment_offsets().tolist() == [0, 1, 0, 1]
    assert "1 of 4" in log.notes[0]


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"reward": np.ones(3)}, "misaligned: reward has 3"),
        ({"next_obs": np.ones((4, 2))}, r"next_obs.*\(2,\).*\(1,\)"),
        ({"obs": [[0], [1], [np.nan], [3]]}, "obs.*NaN.*row 2, column 0"),
        ({"reward": [0, np.inf, 0, 0]}, "reward.*inf.*row 1"),
        ({"reward": np.ones((4, 2))}, r"reward.*\(4, 2\)"),
        ({"terminated": [0, 0.5, 0, 0]}, r"terminated.*0\.5.*0 or 1"),
        ({"action": ["up", "down", "up", "up"]}, "action.*numbers"),
        ({"obs": np.zeros((0, 1))}, "obs.*empty"),
        ({"action_space": hs.Box(-np.inf, np.inf, "u")}, "'u_0'.*-inf:inf"),
        ({"action_space": hs.Box(-3.4e38, 3.4e38)}, r"3\.4e\+38.*finite"),
        ({"action_space": hs.Choice([0, 2])}, "action.*1 at row 1.*0, 2"),
        ({"action": [0.5, 1, 0, 1], "discrete": True}, r"'action'.*0\.5"),
    ],
)
def test_invalid_arrays_raise_with_name_and_value(overrides, pattern):
    with pytest.raises(hs.InputError, match=pattern):
        create_log(**overrides)


@pytest.mark.parametrize("action", [[0.0, 1, 0, 1], [[0], [1], [0], [1]]])
def test_float_or_two_dimensional_actions_are_continuous(action):
    assert create_log(action=action).action_space == hs.Box(0, 1, "action")


def test_declared_action_ids_are_kept_and_unseen_ones_reported():
    log = create_log(action=[0, 2, 3, 0], action_space=hs.Choice(5))
    assert log.build_task_spec().action_space.size == 5
    assert "[1, 4]" in hs.audit(log)["notes"][0]
    assert create_log(action=[0, 2, 3, 0]).action_space.ids == (0, 2, 3)


@pytest.mark.parametrize(
    ("discrete", "expected_hash"),
    [
        (False, "e7857074ae24e2df160f1549d39393526bdc8d8521d8b0dc429df22c4c6d4927"),
        (True, "acd73f28b2b0b6e347d881a69db7095f877cba35a7c507b5b7411c9ebd6c1ad4"),
    ],
    ids=["continuous", "discrete"],
)
def test_content_hash_equals_the_value_in_existing_checkpoints(discrete, expected_hash):
    frame = pl.DataFrame({"x": [0.0, 1, 2, 9], "setpoint": [1.0, 1, 2, 2], "u": [0, 2, 5, 0]})
    options = {"hold": {"x": "setpoint"}, "failure": "x > 8", "missing": [-999], "discrete": discrete}
    log = hs.read_log(frame, obs=["x", "setpoint"], action="u", **options)
    assert log.content_hash() == expected_hash
    assert replace(log, notes=("a note",), source_row_count=9).content_hash() == expected_hash
