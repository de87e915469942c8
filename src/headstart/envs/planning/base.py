"""The base classes of the planning tasks and of their models."""

import copy
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np
from numpy.typing import NDArray

from headstart.core.initial_condition import Start

type Point = tuple[float, float]
type Color = tuple[int, int, int]

RENDER_SIZE = 400  # pixels along the longer side
FLOOR_COLOR, WALL_COLOR, ICE_COLOR = (255, 255, 255), (95, 107, 118), (190, 222, 245)
AGENT_COLOR, GOAL_COLOR = (31, 111, 178), (46, 125, 50)


class MapImage(NamedTuple):
    """A map of the true system."""

    pixels: NDArray[np.uint8]  # RGB, with the bottom row first
    extent: tuple[float, float, float, float]  # left, right, bottom, top


class GoalConditionedModel:
    """A planning model whose goal can be replaced."""

    goal: Any = None

    def with_goal(self, goal: Any) -> Self:
        model = copy.copy(self)
        model.goal = goal
        return model


class PlanningEnvironment(gymnasium.Env[Any, Any], ABC):
    """A system simulated by `true_model`, and the inaccurate `planning_model` that a planner receives.

    `start_episode`, `execute` and `real_cost` are the callbacks of `reach_goal`. Through the Gymnasium
    interface, an observation is the feature vector of the state and the reward is the negated cost.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, planning_model: Any, render_mode: str | None) -> None:
        self.planning_model = planning_model
        self.render_mode = render_mode
        self.start_episode(seed=0)
        self.action_space = gymnasium.spaces.Discrete(len(planning_model.actions))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, self._get_observation().shape)

    @abstractmethod
    def sample_instance(self, rng: np.random.Generator, seed: int) -> tuple[Any, Start]:
        """Return the true model and the initial condition of a problem instance."""

    @abstractmethod
    def render_map(self) -> MapImage: ...

    @abstractmethod
    def get_marker_positions(self, state: Any) -> list[Point]:
        """Return the map coordinates of `state`. The last point is the one that must reach the goal."""

    def get_goal_position(self) -> Point:
        return self.true_model.goal[:2]

    def start_episode(self, seed: int | None = None) -> Start:
        """Start the instance that `seed` selects, or restart the current one if `seed` is None."""
        if seed is not None:
            true_model, self._initial_condition = self.sample_instance(np.random.default_rng(seed), seed)
            self.true_model = true_model.with_goal(self._initial_condition.goal)
        self.state = self._initial_condition.state
        self._last_cost = 0.0
        return self._initial_condition

    def execute(self, action: Any) -> Any:
        self.state, self._last_cost = self.true_model.step(self.state, action)
        return self.state

    def real_cost(self, state: Any, action: Any, next_state: Any) -> float:
        """Return the cost of the last executed step."""
        return self._last_cost

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.start_episode(int(self.np_random.integers(2**31)) if seed is None else seed)
        return self._get_observation(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        next_state = self.execute(self.planning_model.actions[action])
        is_goal = bool(self.true_model.is_goal(next_state))
        return self._get_observation(), -self._last_cost, is_goal, False, {"is_success": is_goal}

    def render(self) -> Any:
        from PIL import Image, ImageDraw

        pixels, (left, right, bottom, top) = self.render_map()
        scale = RENDER_SIZE / max(right - left, top - bottom)
        size = round(scale * (right - left)), round(scale * (top - bottom))
        image = Image.fromarray(pixels[::-1]).resize(size, Image.Resampling.NEAREST)
        goal, *markers = (
            (scale * (x - left), scale * (top - y))
            for x, y in (self.get_goal_position(), *self.get_marker_positions(self.state))
        )
        canvas = ImageDraw.Draw(image)
        canvas.circle(goal, 7, outline=GOAL_COLOR, width=2)
        canvas.line(markers, AGENT_COLOR)
        for marker in markers:
            canvas.circle(marker, 6 if marker is markers[-1] else 3, AGENT_COLOR)
        return np.asarray(image)

    def _get_observation(self) -> NDArray[np.float32]:
        return np.asarray(self.true_model.features(self.state), np.float32)


def render_cell_map(*layers: tuple[NDArray[np.bool_], Color]) -> MapImage:
    """Draw a grid from pairs of a mask, indexed [x, y], and its color."""
    width, height = layers[0][0].shape
    pixels = np.full((height, width, 3), FLOOR_COLOR, np.uint8)
    for mask, color in layers:
        pixels[mask.T] = color
    return MapImage(pixels, (-0.5, width - 0.5, -0.5, height - 0.5))
