import numpy as np
import polars as pl
import pytest

import headstart as hs
from headstart.data.prepare import add_constraint_penalty

FRAME = pl.DataFrame({"y": [1.0, 2, 4], "z": [0.0, 3, 5], "u": [1.0, 2, 3], "cost": [0.0, 1, 2]})
OPTIONS = {"obs": ["y", "z"], "action": ["u"]}
OBJECTIVE = {"hold": {"y": 3}, "reward": "-abs(z - 1) - 0.5 * u"}


def test_reward_is_added_to_hold_and_defines_no_setpoint(tmp_path):
    table_log = hs.read_log(FRAME, **OPTIONS, **OBJECTIVE, limit=["abs(z - 2) < 9"])
    hs.write_log(hs.read_log(FRAME, **OPTIONS), tmp_path / "plain.parquet")
    hs.write_log(table_log, tmp_path / "converted.parquet")
    dataset_log = hs.read_log(tmp_path / "plain.parquet", **OBJECTIVE)
    assert "hold" in table_log.read_options
    assert "hold" in dataset_log.read_options
    converted_log = hs.read_log(tmp_path / "converted.parquet")
    for log in (table_log, dataset_log, converted_log, add_constraint_penalty(table_log)):
        np.testing.assert_allclose(log.reward, [-3.5, -6])
        assert log.build_task_spec().hold_targets == {"y": 3}


def test_reward_that_is_added_to_hold_must_be_observed():
    with pytest.raises(hs.InputError, match=r"--reward.*'cost'.*--obs"):
        hs.read_log(FRAME, **OPTIONS, hold={"y": 3}, reward="-cost")
