"""Small planning models and fake real systems."""

import math

import numpy as np

import headstart as hs
from headstart.search.graph import GraphCache
from headstart.search.model import ValidatedModel


class GraphModel:
    """An explicit graph: `successors[state][action]` is the next state."""

    def __init__(self, successors, goal, heuristics=None, costs=None):
        self.successors, self.goal, self.costs = successors, goal, costs
        self.heuristics = heuristics or [0] * len(successors)
        self.actions = range(len(successors[0]))

    def step(self, state, action):
        return self.successors[state][action], self.costs[state][action] if self.costs else 1

    def heuristic(self, state):
        return self.heuristics[state]

    def is_goal(self, state):
        return state == self.goal

    def features(self, state):
        return [state]

    def compute_distances(self, excluded_edges=()):
        """Return each state's step count to the goal without the (state, action) `excluded_edges`."""
        distances = [0 if state == self.goal else math.inf for state in range(len(self.successors))]
        for _ in distances:
            for state, next_states in enumerate(self.successors):
                candidates = (
                    1 + distances[next_state]
                    for action, next_state in enumerate(next_states)
                    if (state, action) not in excluded_edges
                )
                distances[state] = min([distances[state], *candidates])
        return distances


class PlanarModel:
    """A point that moves by `stride` in a 10 x 10 square. The optional wall is at x = 5, below y = 7."""

    actions = ((1, 0), (-1, 0), (0, 1), (0, -1))

    def __init__(self, goal=(9, 1), has_wall=False, drift=(0, 0), stride=1.0, cost_scale=1):
        self.goal, self.has_wall, self.drift = goal, has_wall, drift
        self.stride, self.cost_scale = stride, cost_scale

    def step(self, state, action):
        next_state = np.clip(state + self.stride * np.array(action) + self.drift, 0, 10)
        is_blocked = self.has_wall and abs(next_state[0] - 5) < 0.6 and next_state[1] < 7
        return state if is_blocked else next_state, self.cost_scale

    def heuristic(self, state):
        return self.cost_scale * max(abs(state[0] - self.goal[0]) + abs(state[1] - self.goal[1]) - 1, 0)

    def is_goal(self, state):
        return math.dist(state, self.goal) < 0.75

    def project(self, state):
        return state

    def with_projection(self, state, projection):
        return np.clip(projection, 0, 10)


class GoalConditionedPlanarModel(PlanarModel):
    """Adds the methods that value networks and hindsight relabeling need."""

    def features(self, state):
        return [*state, *np.subtract(self.goal, state)]

    def achieved(self, state):
        return tuple(state)

    def with_goal(self, goal):
        return type(self)(goal, self.has_wall, self.drift, self.stride, self.cost_scale)

    def cost(self, state, action, next_state):
        return self.cost_scale


class ZeroHeuristicPlanarModel(GoalConditionedPlanarModel):
    """The whole cost-to-go must be learned."""

    def heuristic(self, state):
        return 0


class FakeSystem:
    """A real system with the dynamics of `true_model`. It records the executed actions."""

    def __init__(self, true_model, start_state):
        self.true_model, self.start_state, self.state = true_model, start_state, start_state
        self.actions = []

    def execute(self, action):
        self.actions.append(action)
        self.state = self.true_model.step(self.state, action)[0]
        return self.state

    def reset(self):
        self.state = self.start_state
        return self.state

    def reset_randomly(self, seed):
        self.state, goal = np.random.default_rng(seed).integers(11, size=(2, 2)).astype(float)
        return hs.Start(self.state, tuple(goal))


def run_planner(planner, model, true_model, start_state, max_steps=300, **options):
    system = FakeSystem(true_model, start_state)
    options = {"reset": system.reset} | options
    return hs.reach_goal(planner, model, system.execute, start_state, max_steps, **options)


def create_graph_cache(model, start_state):
    return GraphCache(ValidatedModel(model), hs.Start(start_state))


def create_detour_model():
    """The edge 0 -> 2 costs 4, and the detour 0 -> 1 -> 2 costs 2. Only state 2 leads to the goal, 3."""
    return GraphModel([[1, 2], [2, 0], [3, 3], [3, 3]], 3, [1, 1, 1, 0], [[1, 4], [1, 1], [2, 5], [1, 1]])


def create_grid_models(walls=frozenset((5, y) for y in range(8)), goal=(9, 0)):
    """Return a 10 x 10 grid model without walls, and the true model with `walls`."""
    from headstart.envs.planning.grid import GridModel

    return GridModel(10).with_goal(goal), GridModel(10, walls=walls).with_goal(goal)


def override_members(model, **members):
    vars(model).update(members)
    return model
