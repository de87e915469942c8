"""Dataset readers, tested where possible on files that each format's own library wrote."""

import zipfile
from dataclasses import replace
from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import polars as pl
import pytest
from minari.data_collector import EpisodeBuffer

import headstart as hs

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "files"
# Seven steps: a terminated episode of three, and a truncated one of four.
OBS, REWARD = np.arange(14.0).reshape(7, 2), np.arange(7.0)
ACTION, TERMINAL, TIMEOUT = REWARD[:, None] / 10, REWARD == 2, REWARD == 6
D4RL_ARRAYS = {"observations": OBS, "actions": ACTION, "rewards": REWARD, "terminals": TERMINAL}
NEORL_ARRAYS = {
    "obs": OBS,
    "action": ACTION,
    "reward": REWARD[:, None],
    "next_obs": OBS + 2,
    "done": TERMINAL,
}


def write_hdf5(directory, **arrays):
    with h5py.File(directory / "log.h5", "w") as file:
        file.update(arrays)
    return directory / "log.h5"


def write_npz(directory, **arrays):
    np.savez_compressed(directory / "log.npz", **arrays)
    return directory / "log.npz"


@pytest.mark.parametrize(
    "create_source",
    [
        lambda directory: FIXTURE_DIRECTORY / "d3rlpy-2.8.1.h5",
        lambda directory: FIXTURE_DIRECTORY / "lerobot-0.3.3",
        lambda directory: FIXTURE_DIRECTORY / "lerobot-0.4.4",
        lambda directory: write_hdf5(directory, **D4RL_ARRAYS, timeouts=TIMEOUT),
        lambda directory: write_hdf5(
            directory,
            **D4RL_ARRAYS | {"terminals": np.isin(REWARD, [1, 2])},
            episode_terminals=TERMINAL | TIMEOUT,
        ),
    ],
    ids=["d3rlpy 2", "LeRobot 2", "LeRobot 3", "D4RL", "d3rlpy 1"],
)
def test_formats_without_next_obs_drop_only_truncated_steps(create_source, tmp_path):
    log = hs.read_log(create_source(tmp_path))
    assert (log.obs[:, 0].tolist(), log.next_obs[:, 0].tolist()) == (
        [0, 2, 4, 6, 8, 10],
        [2, 4, 4, 8, 10, 12],
    )
    assert (log.terminated.tolist(), log.truncated.tolist()) == ([0, 0, 1, 0, 0, 0], [0, 0, 0, 0, 0, 1])
    np.testing.assert_allclose(log.action[:, 0] * 10, log.reward, rtol=1e-6)
    assert (log.mean_return, log.source_row_count, sum(log.dropped_row_counts.values())) == (10.5, 7, 1)


def test_d3rlpy_reads_tuple_observations_and_discrete_actions():
    log = hs.read_log(FIXTURE_DIRECTORY / "d3rlpy-2.8.1-tuple-discrete.h5")
    assert (log.action_space, log.obs["obs1"][:2].tolist()) == (hs.Choice(3), [[0], [-2]])


def test_lerobot_names_columns_skips_images_and_accepts_a_reward():
    log = hs.read_log(FIXTURE_DIRECTORY / "lerobot-0.4.4", reward="-`state.elbow` + action_0")
    assert (log.observation_space.names, log.period) == (("state.shoulder", "state.elbow"), 0.1)
    assert log.reward[1] == pytest.approx(-4.9)
    assert "observation.images.top" in log.notes[0]


def test_d4rl_without_timeouts_requires_step_limit_or_next_observations(tmp_path):
    with pytest.raises(hs.InputError, match="--episode-steps"):
        hs.read_log(write_hdf5(tmp_path, **D4RL_ARRAYS))
    assert hs.read_log(write_hdf5(tmp_path, **D4RL_ARRAYS), episode_steps=3).obs[:, 0].tolist() == [
        0,
        2,
        4,
        6,
        8,
    ]
    log = hs.read_log(write_hdf5(tmp_path, **D4RL_ARRAYS, next_observations=OBS + 2 + (REWARD == 4)[:, None]))
    assert (len(log), np.flatnonzero(log.truncated).tolist(), log.next_obs[-1, 0]) == (7, [4, 6], 14)


@pytest.mark.parametrize(
    "extra_arrays", [{"truncated": REWARD == 4}, {"index": [3.0, 5, 7]}, {"index": [0, 3, 5]}]
)
def test_neorl_reads_truncations_from_flags_or_indices(extra_arrays, tmp_path):
    log = hs.read_log(write_npz(tmp_path, **NEORL_ARRAYS, **extra_arrays))
    assert (np.flatnonzero(log.terminated).tolist(), np.flatnonzero(log.truncated).tolist()) == ([2], [4, 6])


def test_neorl_1_episodes_of_maximum_length_are_truncated(tmp_path):
    log = hs.read_log(write_npz(tmp_path, **NEORL_ARRAYS | {"done": np.isin(REWARD, [2, 3, 6])}))
    assert (np.flatnonzero(log.terminated).tolist(), log.episode_count) == ([3], 3)
    assert "time limit" in log.notes[0]


class FailsIfUnpickled:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_pickled_member_is_never_loaded(tmp_path):
    pickled = np.array([FailsIfUnpickled()])
    assert "'info'" in hs.read_log(write_npz(tmp_path, **NEORL_ARRAYS, info=pickled)).notes[0]
    with pytest.raises(hs.InputError, match="'obs' is pickled"):
        hs.read_log(write_npz(tmp_path, **NEORL_ARRAYS | {"obs": pickled}))


def test_invalid_arrays_raise_with_the_file_name(tmp_path):
    with pytest.raises(hs.InputError, match=r"log\.npz: .*action has 6"):
        hs.read_log(write_npz(tmp_path, **NEORL_ARRAYS | {"action": ACTION[1:]}))
    with pytest.raises(hs.InputError, match=r"log\.h5: rewards.*NaN at row 2"):
        hs.read_log(
            write_hdf5(tmp_path, **D4RL_ARRAYS | {"rewards": np.where(TERMINAL, np.nan, 1)}, timeouts=TIMEOUT)
        )
    with pytest.raises(hs.InputError, match="lacks 'observations'"):
        hs.read_log(write_hdf5(tmp_path, weights=OBS))


@pytest.mark.parametrize("name", ["log.npz", "log.h5", "log.parquet", "log.xlsx"])
def test_truncated_or_foreign_file_is_rejected(name, tmp_path):
    hs.write_log(hs.read_log(write_npz(tmp_path, **NEORL_ARRAYS)), tmp_path / "log.parquet")
    pl.DataFrame(OBS).to_pandas().to_excel(tmp_path / "log.xlsx")
    write_hdf5(tmp_path, **D4RL_ARRAYS, timeouts=TIMEOUT)
    valid_content = (tmp_path / name).read_bytes()
    for content in (valid_content[: len(valid_content) // 2], b"", b"a,b\n1,2\n"):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(hs.InputError, match=f"{name} can't be read"):
            hs.read_log(tmp_path / name)


def test_decompressed_size_over_the_limit_is_rejected(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.create_dataset("observations", (10**10, 4), "f", chunks=True, compression="gzip")
    with zipfile.ZipFile(tmp_path / "log.npz", "w") as archive:
        for name in NEORL_ARRAYS:
            archive.writestr(f"{name}.npy", b"")
        archive.filelist[0].file_size = 10**11
    for path in tmp_path.iterdir():
        with pytest.raises(hs.InputError, match="8 GiB"):
            hs.read_log(path)


def test_datasets_are_concatenated_if_compatible(tmp_path):
    log = hs.read_log([FIXTURE_DIRECTORY / "d3rlpy-2.8.1.h5", write_npz(tmp_path, **NEORL_ARRAYS)])
    assert (len(log), log.episode_count, log.source_row_count, log.action_space.high) == (
        13,
        4,
        14,
        (np.float32(0.6),),
    )
    with pytest.raises(hs.InputError, match="observation space"):
        hs.read_log(
            [FIXTURE_DIRECTORY / "d3rlpy-2.8.1.h5", FIXTURE_DIRECTORY / "d3rlpy-2.8.1-tuple-discrete.h5"]
        )


def test_concatenation_merges_sentinels_and_requires_equal_action_repeat(tmp_path):
    log = hs.read_log(write_npz(tmp_path, **NEORL_ARRAYS))
    default_path, sentinel_path, repeat_path = (tmp_path / f"{name}.parquet" for name in "abc")
    for path, fields in (
        (default_path, {}),
        (sentinel_path, {"sentinel_values": (-999.0,)}),
        (repeat_path, {"action_repeat": 2}),
    ):
        hs.write_log(replace(log, **fields), path)
    assert hs.read_log([default_path, sentinel_path]).sentinel_values == (-999,)
    with pytest.raises(hs.InputError, match="action repeat: expected 1, got 2"):
        hs.read_log([default_path, repeat_path])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_minari_dataset_from_its_own_library_is_read(data_format, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    spaces = gymnasium.spaces
    pair = spaces.Tuple([spaces.Box(-99, 99, (2,)), spaces.Discrete(3, start=1)])
    space = spaces.Dict(arm=pair, camera=spaces.Box(0, 255, (32, 32, 3), np.uint8))
    episodes = [
        EpisodeBuffer(
            id=index,
            observations={
                "arm": (np.float32(OBS[:3] + index), np.array([1, 2, 3])),
                "camera": np.full((3, 32, 32, 3), 20 * index, np.uint8),
            },
            actions=np.float32([[-1], [index]]),
            rewards=[1.0, 2.0],
            terminations=[False, index == 0],
            truncations=[False, index > 0],
        )
        for index in range(11)
    ]
    minari.create_dataset_from_buffers(
        "rig/test-v0",
        episodes,
        observation_space=space,
        action_space=spaces.Box(-50, 50, (1,)),
        data_format=data_format,
    )
    log = hs.read_log(tmp_path / "rig/test-v0")
    assert (len(log), log.episode_count, log.terminated.sum(), log.mean_return) == (22, 11, 1, 3)
    assert (log.action[1::2, 0].tolist(), log.action_space.high) == (list(range(11)), (50,))
    assert (log.next_obs["arm.obs0"][-1].tolist(), log.next_obs["arm.obs1"][:2].tolist()) == (
        [14, 15],
        [2, 3],
    )
    np.testing.assert_allclose(log.obs["camera"][-1], 200, atol=2)
