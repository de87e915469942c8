"""From a tuning to a policy over a log's observations."""

from collections.abc import Sequence

import jax
import numpy as np
from numpy.typing import NDArray

from headstart.algorithms.pid.controller import create_law_parameters
from headstart.algorithms.pid.problem import ControlProblem
from headstart.algorithms.pid.tuning import PIDTuning
from headstart.core.spaces import Box
from headstart.policies.pid_loops import PIDLoopPolicy


def build_pid_policy(tuning: PIDTuning, problem: ControlProblem) -> PIDLoopPolicy:
    """Without a previous action, the policy starts from the log's median action."""
    roles, log = problem.roles, problem.log
    assert isinstance(log.action_space, Box)

    def build_selector(names: Sequence[float | str]) -> NDArray[np.float32]:
        rows = [[name == column for name in names] for column in roles.observation_names]
        return np.array(rows, np.float32)

    limits = problem.limits
    initial_action = np.median(log.action.reshape(len(log), -1), axis=0).clip(limits.lower, limits.upper)
    parameters = create_law_parameters(tuning, limits, len(roles.disturbance_names), initial_action)
    measurement_names = [roles.output_names[index] for index in tuning.output_indices]
    targets = [roles.setpoints[name] for name in measurement_names]
    return PIDLoopPolicy(
        jax.tree.map(lambda values: np.asarray(values, np.float32), parameters),
        measurement_selector=build_selector(measurement_names),
        setpoint_selector=build_selector(targets),
        constant_setpoints=np.float32([0 if isinstance(target, str) else target for target in targets]),
        disturbance_selector=build_selector(roles.disturbance_names),
        observation_space=log.observation_space,
        action_space=log.action_space,
    )
