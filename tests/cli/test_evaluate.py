import json

import gymnasium
import numpy as np
import pytest

import headstart as hs
from support.toys import LevelEnv


def test_evaluate_scores_the_zero_action_and_a_user_controller(run_cli):
    zero_result, user_result = (
        json.loads(run_cli("evaluate", name, "--env", "Level-v0", "--json")[1])
        for name in ("zero", "support.toys:control_level")
    )
    assert (zero_result["success_rate"], user_result["success_rate"]) == (0, 1)
    assert zero_result["returns"] == hs.evaluate(lambda obs: [10], LevelEnv()).returns
    with pytest.raises(hs.InputError, match="not an action"):
        hs.evaluate(lambda obs: [np.nan], LevelEnv())
    array_reward_env = gymnasium.wrappers.TransformReward(LevelEnv(), np.atleast_1d)  # training accepts it
    assert zero_result["returns"] == hs.evaluate(lambda obs: [10], array_reward_env).returns


def test_controller_class_with_required_arguments_is_rejected(run_cli):
    status, _, stderr = run_cli("evaluate", "functools:partialmethod", "--env", "Level-v0")
    assert (status, "missing a required" in stderr, "name that object" in stderr) == (2, True, True)
