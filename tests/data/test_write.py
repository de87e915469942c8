"""Logs written as Parquet or Minari, by `write_log`, `convert` and `collect`."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import gymnasium
import minari
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headstart as hs
from support.toys import LevelEnv, assert_same_transitions

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "files"
OBS, REWARD = np.arange(14.0).reshape(7, 2), np.arange(7.0)
ACTION = REWARD[:, None] / 10


@st.composite
def generate_logs(draw):
    rng, row_count = np.random.default_rng(draw(st.integers(0, 99))), draw(st.integers(4, 30))
    discrete, has_reward = draw(st.booleans()), draw(st.booleans())
    action = rng.choice([-2, 0, 5], row_count) if discrete else rng.normal(size=row_count)
    if draw(st.booleans()):
        frame = pl.DataFrame(
            {
                "t": np.arange(row_count) / 4,
                "reward": rng.normal(size=row_count),
                "T 2": rng.normal(size=row_count),
                "u": action,
            }
        )
        objective = (
            {"hold": {"reward": "T 2"}, "limit": ["`t 2` < 1"], "failure": "reward > 1.5"}
            if has_reward
            else {}
        )
        return hs.read_log(
            frame, obs=["reward", "T 2"], action="u", time="t", discrete=discrete, missing=[-1], **objective
        )
    sequences = {
        "joint": rng.normal(size=(row_count + 1, 2, 2)),
        "camera": rng.integers(0, 255, (row_count + 1, 32, 32), np.uint8),
    }
    obs, next_obs = (
        {key: values[rows] for key, values in sequences.items()} for rows in (slice(-1), slice(1, None))
    )
    return hs.Log.from_arrays(
        obs,
        action,
        rng.normal(size=row_count) if has_reward else None,
        next_obs,
        *rng.random((2, row_count)) < 0.2,
    )


@given(generate_logs(), st.sampled_from(["copy.parquet", "copy"]))
def test_written_log_round_trips(log, name):
    with tempfile.TemporaryDirectory() as directory:
        hs.write_log(log, Path(directory) / name)
        restored_log = hs.read_log(Path(directory) / name)
    assert_same_transitions(restored_log, log)
    assert (restored_log.content_hash(), restored_log.limits, restored_log.mean_return) == (
        log.content_hash(),
        log.limits,
        log.mean_return,
    )


def test_minari_loads_the_output_of_collect(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    assert (
        run_cli("collect", "random", "--env", "CartPole-v1", "--steps", 100, "--out", tmp_path / "pole-v0")[0]
        == 0
    )
    dataset, log = minari.load_dataset("pole-v0"), hs.read_log(tmp_path / "pole-v0")
    assert (dataset.total_steps, dataset.total_episodes, dataset.action_space.n) == (
        100,
        log.episode_count,
        2,
    )
    env = gymnasium.make("CartPole-v1")
    for seed, episode in enumerate(dataset.iterate_episodes()):
        replayed = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in episode.actions)]
        np.testing.assert_array_equal(episode.observations, replayed)
        assert episode.terminations[-1] != episode.truncations[-1]


def test_convert_writes_a_plain_table_and_never_overwrites(run_cli, tmp_path):
    out = tmp_path / "log.parquet"
    assert run_cli("convert", FIXTURE_DIRECTORY / "lerobot-0.4.4", "--out", out)[0] == 0
    assert pl.read_parquet(out).columns[:4] == ["state.shoulder", "state.elbow", "action_0", "reward"]
    columns = {"obs": ["state.shoulder", "state.elbow"], "action": "action_0", "period": 0.1}
    table = hs.read_log(out, **columns, reward="reward", terminal="terminated", episode="episode")
    assert_same_transitions(table, hs.read_log(out))
    for invalid_path in (out, tmp_path / "log.csv"):
        assert run_cli("convert", FIXTURE_DIRECTORY / "d3rlpy-2.8.1.h5", "--out", invalid_path)[0] == 2
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("error_type", [RuntimeError, KeyboardInterrupt])
def test_collect_copies_reused_arrays_and_saves_steps_on_error(error_type, tmp_path):
    actions = iter([22, 22, 22])

    def select_action(obs):
        if (valve := next(actions, None)) is None:
            raise error_type
        return [valve]

    with pytest.raises(error_type):
        hs.collect(select_action, LevelEnv(), 10, out=tmp_path / "log")
    log = hs.read_log(tmp_path / "log")
    assert ((log.next_obs - log.obs).ravel().tolist(), log.truncated.tolist()) == ([1, 1, 1], [0, 0, 1])


def test_written_metadata_keeps_its_format_1_keys(tmp_path):
    log = replace(
        hs.Log.from_arrays(OBS, ACTION, REWARD, OBS + 2),
        period=0.5,
        sentinel_values=(-999.0,),
        unpaired_reward=1.5,
        action_repeat=2,
        validation_errors=("an error",),
    )
    hs.write_log(log, path := tmp_path / "log.parquet")
    metadata = json.loads(pl.read_parquet_metadata(path)["headstart"])["headstart"]
    assert (metadata["format_version"], metadata["objections"]) == (1, ["an error"])
    assert metadata["facts"] == {
        "logged_bounds": ["action_0"],
        "period": 0.5,
        "missing": [-999],
        "unpaired_reward": 1.5,
        "held": 2,
    }
    restored_log = hs.read_log(path)
    for name in (
        "actions_with_inferred_bounds",
        "period",
        "sentinel_values",
        "unpaired_reward",
        "action_repeat",
        "validation_errors",
    ):
        assert getattr(restored_log, name) == getattr(log, name)


def test_stored_reward_expression_cannot_run_code(tmp_path):
    hs.write_log(hs.Log.from_arrays(OBS, ACTION, REWARD, OBS + 2), tmp_path / "set")
    metadata = json.loads((path := tmp_path / "set/data/metadata.json").read_text())
    metadata["headstart"]["goal"]["reward"] = "load(obs_0)"
    path.write_text(json.dumps(metadata))
    with pytest.raises(hs.InputError, match="not allowed"):
        hs.read_log(tmp_path / "set")
