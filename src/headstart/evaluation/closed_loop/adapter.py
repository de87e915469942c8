"""Running a `Controller` and a log's expressions on the closed-loop simulator's signals."""

import copy
from collections.abc import Sequence
from typing import final

import numpy as np

from headstart.algorithms.pid.problem import ControlProblem
from headstart.core.controller import CallableController, Controller
from headstart.core.expressions import Expression
from headstart.dynamics.identification.plant_log import SignalRoles
from headstart.dynamics.transfer_function import FloatArray
from headstart.evaluation.controller_runner import ControllerRunner


def list_signal_names(roles: SignalRoles) -> list[float | str | None]:
    """Return the observation in each of the simulator's columns: outputs, setpoints, then disturbances."""
    return [*roles.output_names, *map(roles.setpoints.get, roles.output_names), *roles.disturbance_names]


def evaluate_on_signals(
    expressions: Sequence[Expression], roles: SignalRoles, signals: FloatArray, actions: FloatArray
) -> FloatArray:
    """Return the value of each expression on each row, [expression_count, row_count]."""
    pairs = zip(
        (*list_signal_names(roles), *roles.action_names), np.hstack([signals, actions]).T, strict=True
    )
    columns = {name: values for name, values in pairs if isinstance(name, str)}
    with np.errstate(all="ignore"):
        return np.array([np.broadcast_to(x.compute_value(columns, np), len(signals)) for x in expressions])


def can_run_in_batches(controller: Controller) -> bool:
    """False for a Python controller that has state but can't be copied, such as a function with `reset`."""
    if not isinstance(controller, CallableController):
        return controller.supports_batches or _is_copyable(controller)
    return _is_copyable(controller.function) or not controller.has_state


def _is_copyable(value: object) -> bool:
    try:
        return copy.deepcopy(value) is not value
    except Exception:  # the user's object may hold anything
        return False


@final
class ControllerAdapter:
    """A `BatchedPolicy`. An unbatched controller is copied for each row. Unmodeled inputs are constant."""

    def __init__(self, controller: Controller, problem: ControlProblem) -> None:
        self._runner = ControllerRunner(controller, problem.log.observation_space, problem.log.action_space)
        names = [*list_signal_names(problem.roles), *problem.unmodeled_names]
        self._signal_indices = [names.index(name) for name in problem.roles.observation_names]
        self._unmodeled_values = [np.median(problem.log.get_column(name)) for name in problem.unmodeled_names]
        self._row_runners: list[ControllerRunner] = []

    def reset_state(self, previous_actions: FloatArray) -> None:
        actions = previous_actions.astype(np.float32).reshape(-1, *self._runner.action_space.shape)
        if self._runner.supports_batches:
            self._runner.reset_state(actions)
            return
        is_copyable = _is_copyable(self._runner)
        self._row_runners = [copy.deepcopy(self._runner) if is_copyable else self._runner for _ in actions]
        for runner, action in zip(self._row_runners, actions, strict=True):
            runner.reset_state(action[None])

    def select_actions(self, observations: FloatArray) -> FloatArray:
        if self._unmodeled_values:
            observations = np.hstack([observations, np.tile(self._unmodeled_values, (len(observations), 1))])
        with np.errstate(over="ignore"):  # a diverged run may exceed float32
            flat_obs = observations[:, self._signal_indices].astype(np.float32)
        if self._runner.supports_batches:
            actions = self._runner.select_actions(flat_obs)
        else:
            rows = zip(self._row_runners, flat_obs, strict=True)
            actions = np.concatenate([runner.select_actions(row[None]) for runner, row in rows])
        return actions.reshape(len(flat_obs), -1)
