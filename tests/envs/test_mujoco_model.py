import mujoco
import numpy as np
import pytest

import headstart as hs

SCENE = """<mujoco><worldbody><geom type="plane" size="9 9 1"/>
    <body pos="0 0 .12"><freejoint/><geom type="box" size=".1 .1 .1"/><site name="s" pos="0 0 .1"/></body>
  </worldbody>
  <actuator><general site="s" gear="1 0 0 0 0 0" dyntype="filter" dynprm=".05"/></actuator></mujoco>"""


class TumblingBoxModel(hs.MujocoModel):
    def __init__(self):
        super().__init__(SCENE, [[-70], [0], [70]], substeps=50)

    def heuristic(self, state):
        return 100 * abs(0.3 - self.view(state).body(1).xpos[0])

    def is_goal(self, state):
        return self.heuristic(state) < 10


def test_model_of_the_true_scene_predicts_bit_for_bit():
    model = TumblingBoxModel()
    data = mujoco.MjData(model.scene)

    def execute_action(action):
        expected = model.step(model.capture(data), action)[0]
        data.ctrl = action
        mujoco.mj_step(model.scene, data, 50)
        np.testing.assert_array_equal(model.capture(data), expected)
        return model.capture(data)

    result = hs.reach_goal(hs.CMAX(tolerance=1e-12), model, execute_action, model.capture(data), 40)
    assert (result.reached, result.mistakes) == (True, [])


def test_threaded_batch_equals_single_steps(monkeypatch):
    monkeypatch.setattr("headstart.envs.mujoco_model.THREAD_COUNT", 3)
    model, rng = TumblingBoxModel(), np.random.default_rng(0)
    states, actions = [model.capture()], rng.choice(model.actions, 20).tolist()
    for action in actions:
        states.append(model.step(states[-1], action)[0])
    np.testing.assert_array_equal(model.step_batch(states[:-1], actions)[0], states[1:])


def test_unstable_scene_raises_input_error(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log file
    model = TumblingBoxModel()
    model.scene.opt.gravity[2] = 1e15
    with pytest.raises(hs.InputError, match="unstable"):
        hs.reach_goal("cmax", model, None, model.capture())
