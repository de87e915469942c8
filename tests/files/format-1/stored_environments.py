"""Environments and user functions that the stored runs name. Their ids and spaces must not change."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from gymnasium.envs.functional_jax_env import FunctionalJaxEnv
from gymnasium.experimental.functional import FuncEnv


class MixedObservationEnv(gymnasium.Env):
    """A point on a line, observed as an image, a discrete side and a position. Actions are ids 1 to 3."""

    def __init__(self):
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (8, 8, 1), np.uint8),
            side=spaces.Discrete(2),
            position=spaces.Box(-1, 1, (1,), np.float32),
        )
        self.action_space = spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1)
        return self.get_observation(), {}

    def step(self, action):
        self.position = float(np.clip(self.position + 0.25 * self.compute_velocity(action), -1, 1))
        return self.get_observation(), -abs(self.position), False, False, {}

    def compute_velocity(self, action):
        return int(action) - 2

    def get_observation(self):
        image = np.zeros((8, 8, 1), np.uint8)
        image[:, round(3.5 * (self.position + 1))] = 255
        return {"image": image, "side": int(self.position > 0), "position": np.float32([self.position])}


class ContinuousMixedObservationEnv(MixedObservationEnv):
    """The same observations, with a continuous velocity as the action."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)

    def compute_velocity(self, action):
        return action[0]


class GoalEnv(gymnasium.Env):
    """A point in the plane, with a sparse reward within 0.3 of the goal."""

    def __init__(self):
        keys = "observation", "achieved_goal", "desired_goal"
        self.observation_space = spaces.Dict({key: spaces.Box(-1, 1, (2,), np.float32) for key in keys})
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        return self.get_observation(), {}

    def step(self, action):
        self.position = np.clip(self.position + 0.2 * action, -1, 1).astype(np.float32)
        return (
            self.get_observation(),
            float(self.compute_reward(self.position, self.goal, {})),
            False,
            False,
            {},
        )

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.float32(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.3)

    def get_observation(self):
        return {
            "observation": self.position.copy(),
            "achieved_goal": self.position.copy(),
            "desired_goal": self.goal.copy(),
        }


class FunctionalLevelEnv(FuncEnv):
    """An integrator in JAX, which is stepped inside the compiled training program."""

    observation_space = spaces.Box(-10, 10, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def initial(self, rng, params=None):
        return jax.random.uniform(rng, (1,), minval=-1, maxval=1)

    def transition(self, state, action, rng, params=None):
        return state + 0.5 * action

    def observation(self, state, rng, params=None):
        return state

    def reward(self, state, action, next_state, rng, params=None):
        return -abs(next_state[0])

    def terminal(self, state, rng, params=None):
        return jnp.array(False)


class Cue(gymnasium.Env):
    """The first image of an episode shows the best action. The run's fingerprint has the class name."""

    def __init__(self):
        self.observation_space = spaces.Dict(
            picture=spaces.Box(0, 255, (12, 12, 3), np.uint8), reading=spaces.Box(0, 1, (1,))
        )
        self.action_space = spaces.Box(10, 30, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side, self.step_count = self.np_random.choice([-1, 1]), 0
        return self.get_observation(), {}

    def step(self, action):
        self.step_count += 1
        return (
            self.get_observation(),
            -abs(action[0] - 20 - 5 * self.side) / 10,
            False,
            self.step_count == 5,
            {},
        )

    def get_observation(self):
        image = np.zeros((12, 12, 3), np.uint8)
        if self.step_count == 0:
            image[slice(6) if self.side > 0 else slice(6, None)] = 200
        return {"picture": image, "reading": np.float32([0.5])}


def compute_goal_action(observation):
    return np.clip(0.5 * (observation["desired_goal"] - observation["achieved_goal"]), -1, 1)


def compute_bath_features(observation):
    jacket, bath, setpoint = observation
    return np.float32([setpoint - bath, jacket - bath])


gymnasium.register("StoredMixed-v0", MixedObservationEnv, max_episode_steps=10)
gymnasium.register("StoredMixedContinuous-v0", ContinuousMixedObservationEnv, max_episode_steps=10)
gymnasium.register("StoredGoal-v0", GoalEnv, max_episode_steps=10)
gymnasium.register(
    "StoredFunctional-v0",
    lambda: FunctionalJaxEnv(FunctionalLevelEnv()),
    max_episode_steps=10,
    disable_env_checker=True,
)
