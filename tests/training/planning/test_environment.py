"""The user's model with a Gymnasium environment, or with a real system of its own."""

import re
import sys
from types import ModuleType

import gymnasium
import numpy as np
import pytest


class CliffFreeModel:
    """Gymnasium's CliffWalking, without the cliff."""

    actions = ((-1, 0), (0, 1), (1, 0), (0, -1))

    def step(self, state, action):
        row, column = np.clip(np.add(divmod(state, 12), action), 0, (3, 11)).tolist()
        return 12 * row + column, 1

    def heuristic(self, state):
        return 3 - state // 12 + 11 - state % 12

    def is_goal(self, state):
        return state == 47


class ModelWithSystem(CliffFreeModel):
    def reset(self):
        self.env = gymnasium.make("CliffWalking-v1")
        return self.env.reset()[0]

    def execute(self, action):
        return self.env.step(self.actions.index(action))[0]


class ModelWithFailingSystem(ModelWithSystem):
    def execute(self, action):
        raise RuntimeError("no power")


@pytest.mark.parametrize(
    ("arguments", "expected_status", "pattern"),
    [
        (("--env", "CliffWalking-v1", "--model", "cliff_models:CliffFreeModel"), 0, r"14 steps.*: 1[.]"),
        (("--model", "cliff_models:ModelWithSystem"), 0, r"14 steps.*: 1[.]"),
        (("--model", "cliff_models:ModelWithFailingSystem"), 1, "no power.*is kept in"),
        (("--model", "cliff_models:CliffFreeModel"), 2, "--env.*execute"),
        (("--env", "CliffWalking-v1"), 2, "planning_model.*--model"),
        (("--env", "CartPole-v1", "--model", "cliff_models:CliffFreeModel"), 2, "4 actions.* 2"),
        (("--env", "headstart/IcyGrid-v0", "--env-option", "snow=1"), 2, "--env-option.*snow"),
        (("--env", "headstart/MovingAI-v0"), 2, "map=FILE"),
    ],
)
def test_cli_combines_model_and_system(arguments, expected_status, pattern, run_cli, tmp_path, monkeypatch):
    module = ModuleType("cliff_models")
    for model_class in CliffFreeModel, ModelWithSystem, ModelWithFailingSystem:
        setattr(module, model_class.__name__, model_class)
    monkeypatch.setitem(sys.modules, module.__name__, module)
    status, stdout, stderr = run_cli("train", "cmax", "--expansions", 99, *arguments, "--out", tmp_path)
    assert status == expected_status
    assert re.search(pattern, stdout + stderr, re.S)
