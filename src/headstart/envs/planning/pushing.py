"""Pushing a cube among obstacles that the model lacks (Vemula et al. 2020; arXiv 2003.04394).

The paper simulates a full Fetch robot. This scene is planar, with the same table, cube, obstacles and timing:
the gripper is a position-controlled block, and table friction acts in the cube's joints.
"""

import math
from typing import Any, Literal

import numpy as np

from headstart.core.errors import InputError
from headstart.core.initial_condition import Start
from headstart.envs.mujoco_model import MujocoModel, State
from headstart.envs.planning.base import (
    FLOOR_COLOR,
    WALL_COLOR,
    GoalConditionedModel,
    MapImage,
    PlanningEnvironment,
    Point,
)

# Lengths are in meters.
TABLE_CENTER = (1.2, 0.75)
WORKSPACE_HALF_WIDTH = 0.45 + 0.1  # the gripper moves 0.1 beyond the table's edge
INITIAL_GRIPPER_POSITION = (1.34, 0.75)
STEP_LENGTH = 0.04
GOAL_TOLERANCE = 0.05
APPROACH_OFFSET = 0.05  # from the cube to the gripper's pushing position
POSITION_RESOLUTION = 0.01
# Per obstacle: x, y, half width, half depth.
OBSTACLES = (
    (1.25, 0.75, 0.025, 0.1), (1.575, 0.75, 0.025, 0.1), (0.825, 0.75, 0.025, 0.1),
    (1.25, 1.125, 0.1, 0.025), (1.25, 0.375, 0.1, 0.025),
)  # fmt: skip
# Per shape: MJCF geom attributes, and friction force in newtons.
OBJECT_SHAPES = {
    "cube": ('type="box" size=".025 .025 .025" mass="2"', 19.6),
    "sphere": ('type="sphere" size=".0125" mass=".05"', 0.0),
}
SCENE_TEMPLATE = """<mujoco>
  <option timestep=".002" gravity="0 0 0" integrator="implicitfast"/>
  <default><geom solref=".005 1"/><joint type="slide"/><position kp="80000" kv="2000"/></default>
  <worldbody>
    <body><joint name="x" axis="1 0 0"/><joint name="y" axis="0 1 0"/>
      <geom type="box" size=".015 .015 .04" mass="2"/></body>
    <body><joint axis="1 0 0" range=".75 1.65" frictionloss="{friction}" damping="{damping}"/>
      <joint axis="0 1 0" range=".3 1.2" frictionloss="{friction}" damping="{damping}"/>
      <joint type="hinge" frictionloss="{torque}" damping="{torque}"/><geom {geom}/></body>
    {obstacles}
  </worldbody>
  <actuator><position joint="x"/><position joint="y"/></actuator>
</mujoco>"""


class PushingModel(GoalConditionedModel, MujocoModel):
    """The projection is the gripper and cube positions. An action that ends at an obstacle has no effect."""

    goal: Point = TABLE_CENTER

    def __init__(self, has_obstacles: bool, object_shape: str = "cube") -> None:
        self.obstacles = OBSTACLES if has_obstacles else ()
        geom, friction = OBJECT_SHAPES[object_shape]
        obstacle_geoms = "".join(
            f'<geom type="box" pos="{x} {y} 0" size="{half_width} {half_depth} .04"/>'
            for x, y, half_width, half_depth in self.obstacles
        )
        scene = SCENE_TEMPLATE.format(
            geom=geom, friction=friction, damping=5 * friction, torque=friction / 50, obstacles=obstacle_geoms
        )
        super().__init__(scene, ((1, 0), (-1, 0), (0, 1), (0, -1)), substeps=40)
        self._rest_state = self.capture()

    def apply(self, data: Any, action: tuple[int, int]) -> None:
        for axis, position in enumerate(data.ctrl.tolist()):
            target = position + STEP_LENGTH * action[axis]
            if abs(target - TABLE_CENTER[axis]) < WORKSPACE_HALF_WIDTH:
                data.ctrl[axis] = target

    def simulate_action(self, state: State, action: Any) -> State:
        next_state = super().simulate_action(state, action)
        is_blocked = self.obstacles and (self.view(next_state).contact.geom < len(self.obstacles)).any()
        return state if is_blocked else next_state

    def project(self, state: State) -> State:
        return state[1:5]

    def with_projection(self, state: State, projection: State) -> State:
        """Return the state at `projection` with zero velocity."""
        data = self._restore_data(self._rest_state)
        data.qpos[:] = (*projection, state[5])
        data.ctrl[:] = projection[:2]
        return self.capture(data)

    def key(self, state: State) -> tuple[int, ...]:
        """Discretize the positions and the cube's angle, which has a period of 90 degrees."""
        *positions, angle = state[1:6].tolist()
        return *(round(position / POSITION_RESOLUTION) for position in positions), round(
            angle / (math.pi / 16)
        ) % 8

    def achieved(self, state: State) -> Point:
        return float(state[3]), float(state[4])

    def is_goal(self, state: State) -> bool:
        return math.dist(state[3:5].tolist(), self.goal) < GOAL_TOLERANCE

    def cost(self, state: State, action: Any, next_state: State) -> float:
        return 0.0 if self.is_goal(next_state) else 1.0

    def heuristic(self, state: State) -> float:
        x, y, cube_x, cube_y = state[1:5].tolist()
        dx, dy = cube_x - self.goal[0], cube_y - self.goal[1]
        scale = APPROACH_OFFSET / math.hypot(dx, dy)
        approach_distance = abs(cube_x + scale * dx - x) + abs(cube_y + scale * dy - y)
        return (abs(dx) + abs(dy) + approach_distance) / STEP_LENGTH

    def features(self, state: State) -> list[float]:
        """Return the direction and length of five offsets between gripper, cube, goal and table center."""
        x, y, cube_x, cube_y = state[1:5].tolist()
        gripper, cube = complex(x, y), complex(cube_x, cube_y)
        goal, center = complex(*self.goal), complex(*TABLE_CENTER)
        features = []
        for offset in (cube - gripper, goal - cube, goal - gripper, cube - center, gripper - center):
            length = abs(offset) or 1e-9
            features += [offset.real / length, offset.imag / length, length]
        return features


class PushingEnvironment(PlanningEnvironment):
    """With `boxes`, the central obstacle lies between cube and goal. The model pushes a `model_shape`."""

    def __init__(
        self,
        boxes: bool = True,
        model_shape: Literal["cube", "sphere"] = "cube",
        render_mode: str | None = None,
    ) -> None:
        if model_shape not in OBJECT_SHAPES:
            raise InputError(f"model_shape must be one of {', '.join(OBJECT_SHAPES)}; got {model_shape!r}.")
        self._exact_model = PushingModel(boxes)
        super().__init__(PushingModel(False, model_shape), render_mode)

    def sample_instance(self, rng: np.random.Generator, seed: int) -> tuple[PushingModel, Start]:
        model = self._exact_model
        while True:
            if model.obstacles:
                cube, goal = rng.permutation(
                    rng.uniform([[1.05, 0.675], [1.35, 0.675]], [[1.1, 0.825], [1.4, 0.825]])
                )
            else:
                cube, goal = rng.uniform([1, 0.55], [1.4, 0.95], (2, 2))
            if math.dist(cube, goal) >= GOAL_TOLERANCE and abs(cube - INITIAL_GRIPPER_POSITION).max() > 0.045:
                state = model.with_projection(model.capture(), np.hstack([INITIAL_GRIPPER_POSITION, cube]))
                return model, Start(state, tuple(goal.tolist()))

    def render_map(self) -> MapImage:
        extent, (x, y) = WORKSPACE_HALF_WIDTH, TABLE_CENTER
        offsets = np.arange(-extent, extent, 0.005) + 0.0025
        pixels = np.full((len(offsets), len(offsets), 3), FLOOR_COLOR, np.uint8)
        for obstacle_x, obstacle_y, half_width, half_depth in self._exact_model.obstacles:
            rows, columns = (
                abs(y + offsets - obstacle_y) < half_depth,
                abs(x + offsets - obstacle_x) < half_width,
            )
            pixels[np.ix_(rows, columns)] = WALL_COLOR
        return MapImage(pixels, (x - extent, x + extent, y - extent, y + extent))

    def get_marker_positions(self, state: State) -> list[Point]:
        return [(float(state[1]), float(state[2])), self._exact_model.achieved(state)]
