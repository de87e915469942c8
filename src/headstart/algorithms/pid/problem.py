"""A setpoint-control problem, and what its log shows about the plant and the present controller."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from headstart.algorithms.pid.config import PIDConfig
from headstart.algorithms.pid.design import Design, design_controller
from headstart.algorithms.pid.tuning import (
    ActionLimits,
    Feedforward,
    PIDLoop,
    PIDTuning,
    create_action_limits,
)
from headstart.core.errors import InputError
from headstart.core.spaces import ActionKind, is_numeric
from headstart.core.task_spec import find_hold_targets
from headstart.data.log import Log
from headstart.data.prepare import prepare_log
from headstart.dynamics.identification.controller import IdentifiedPID, identify_controllers
from headstart.dynamics.identification.diagnostics import LoopDiagnostics, diagnose_loops
from headstart.dynamics.identification.identify import identify_plant, select_usable_recordings
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.plant_log import (
    SignalRoles,
    assign_signal_roles,
    create_recordings,
    get_row_period,
)
from headstart.dynamics.identification.recording import Recording
from headstart.dynamics.identification.result import IdentificationResult
from headstart.dynamics.transfer_function import FloatArray

DESIGN_MODEL_COUNT = 60
DESIGN_STREAM, EVALUATION_STREAM = range(2)  # independent draws of plausible models
MIN_COMPLETE_FIT = 0.98  # the fraction of the squared moves that the logged signals must explain
MAX_MODELED_OUTPUTS = 8  # identification time grows with the square of this count
LIMIT_GRID_SIZE = 1001


def has_setpoints(log: Log) -> bool:
    """Whether `log` defines a `ControlProblem`."""
    if not is_numeric(log.observation_space) or log.action_space.kind is ActionKind.DISCRETE:
        return False
    targets = find_hold_targets(log.reward_expression, log.observation_space, log.exogenous)
    return any(name not in log.exogenous for name in targets)


@dataclass(frozen=True)
class ControlProblem:
    """Everything is computed on first use. Times are in seconds, or in steps if the log has no period."""

    log: Log  # at the control period
    config: PIDConfig = field(default_factory=PIDConfig)
    max_change: Mapping[str, float] = field(default_factory=dict)  # by action name
    seed: int = 0

    @cached_property
    def roles(self) -> SignalRoles:
        """Among many outputs, only those that the objective or a limit refers to are modeled."""
        roles, log = assign_signal_roles(self.log), self.log
        if len(roles.output_names) <= MAX_MODELED_OUTPUTS:
            return roles
        used_names = {name for item in (log.reward_expression, *log.limits) if item for name in item.columns}
        return replace(roles, output_names=tuple(name for name in roles.output_names if name in used_names))

    @property
    def unmodeled_names(self) -> list[str]:
        modeled_names = {*self.roles.output_names, *self.log.exogenous}
        return [name for name in self.roles.observation_names if name not in modeled_names]

    @property
    def period(self) -> float:
        return get_row_period(self.log)

    @cached_property
    def recordings(self) -> list[Recording]:
        return create_recordings(self.log, self.roles)

    @cached_property
    def has_enough_rows(self) -> bool:
        """If false, `identification` raises `InputError`."""
        try:
            select_usable_recordings(self.recordings, self.period)
        except InputError:
            return False
        return True

    @property
    def is_identifiable(self) -> bool:
        return self.has_enough_rows and self.identification.is_identifiable

    @cached_property
    def identification(self) -> IdentificationResult:
        """It uses the log's native rate if a faster loop acted within the control period."""
        log = prepare_log(self.log)
        recordings = self.recordings if log is self.log else create_recordings(log, self.roles)
        return identify_plant(recordings, get_row_period(log))

    @cached_property
    def action_bounds(self) -> FloatArray:
        """The actuators' lower and upper bounds, [2, action_count]."""
        return np.array(list(self.log.action_space.describe_actions()["bounds"].values()), float).T

    @cached_property
    def limits(self) -> ActionLimits:
        """The bounds, narrowed by each --limit that refers to one action alone, and the rate limits."""
        (lower, upper), names = self.action_bounds.copy(), self.roles.action_names
        for index, name in enumerate(names):
            grid = np.linspace(lower[index], upper[index], LIMIT_GRID_SIZE)
            for limit in self.log.limits:
                if limit.columns == {name}:
                    grid = grid[limit.compute_value({name: grid}, np) != 0]
            if len(grid) > 1:
                lower[index], upper[index] = grid[0], grid[-1]
        return create_action_limits(lower, upper, [self.max_change.get(name, np.inf) for name in names])

    @cached_property
    def output_weights(self) -> FloatArray | None:
        """The cost of one unit of error in each output, or None if the objective states no trade-off."""
        if not (self.has_extra_reward or self.config.action_change_cost):
            return None
        log, weights = self.log, np.zeros(len(self.roles.output_names))
        assert log.reward_expression is not None
        columns = {name: values.astype(float) for name, values in log.iterate_columns()}
        logged_reward = np.mean(log.reward_expression.compute_value(columns, np))
        for name, target in self.roles.setpoints.items():
            setpoints = columns[target] if isinstance(target, str) else target
            ideal_reward = np.mean(log.reward_expression.compute_value(columns | {name: setpoints}, np))
            mean_error = np.mean(abs(columns[name] - setpoints))
            weights[self.roles.output_names.index(name)] = (ideal_reward - logged_reward) / (mean_error or 1)
        return weights if np.isfinite(weights).all() and (weights >= 0).all() and weights.any() else None

    @property
    def has_extra_reward(self) -> bool:
        """Whether the reward is anything but the negated sum of absolute control errors."""
        expression = self.log.reward_expression
        assert expression is not None
        return expression != expression.from_targets(self.roles.setpoints)

    @property
    def is_regulation(self) -> bool:
        """Whether --hold was given, or the reward depends on no output that lacks a setpoint."""
        assert self.log.reward_expression is not None
        free_outputs = set(self.roles.output_names) - set(self.roles.setpoints)
        expression = self.log.reward_expression
        return bool(expression.hold_targets) or not free_outputs & expression.columns

    @cached_property
    def old_controllers(self) -> tuple[IdentifiedPID | None, ...]:
        """For each action, the PID loop that drives it in the log, if any."""
        if not self.has_enough_rows:
            return (None,) * len(self.roles.action_names)
        return identify_controllers(self.recordings, self.period, self.action_bounds)

    @property
    def has_unexplained_moves(self) -> bool:
        """Whether the controller may have reacted to an unlogged signal, which would bias the fit."""
        is_compressed = not all(item.is_output_measured.all() for item in self.recordings)
        min_fit = 0 if is_compressed else MIN_COMPLETE_FIT  # compression errors limit the fit
        return not all(pid and pid.fit >= min_fit for pid in self.old_controllers)

    @cached_property
    def old_tuning(self) -> PIDTuning | None:
        """The controller that made the log, if a PID loop on a controlled output explains every action."""
        controllers = self.old_controllers
        controlled = {self.roles.output_names.index(name) for name in self.roles.setpoints}
        valid_controllers = [
            pid
            for pid in controllers
            if pid and pid.output_index in controlled and pid.ti > 0 and pid.td >= 0
        ]
        if len({pid.output_index for pid in valid_controllers}) < len(controllers):
            return None
        loops = tuple(
            PIDLoop(
                output_index=pid.output_index,
                action_index=pid.action_index,
                kc=pid.kc,
                ti=pid.ti,
                td=pid.td,
                filter_time=pid.filter_time,
                proportional_weight=pid.proportional_weight,
                derivative_weight=pid.derivative_weight,
            )
            for pid in valid_controllers
        )
        feedforwards = tuple(
            Feedforward(disturbance_index=index, action_index=pid.action_index, gain=gain)
            for pid in valid_controllers
            for index, gain in enumerate(pid.feedforward_gains)
            if gain
        )
        return PIDTuning(
            period=self.period, action_count=len(valid_controllers), loops=loops, feedforwards=feedforwards
        )

    @cached_property
    def diagnostics(self) -> LoopDiagnostics:
        return diagnose_loops(self.recordings, self.period, self.identification.valves, self.action_bounds)

    @property
    def nominal_model(self) -> LinearPlantModel:
        return replace(self.identification.model, period=self.period)

    def sample_models(self, count: int, stream: int) -> list[LinearPlantModel]:
        """Return plausible models at the control period. Each `stream` is an independent draw."""
        models = self.identification.sample_models(count, seed=2 * self.seed + stream)
        return [replace(model, period=self.period) for model in models]

    def add_rate_limits(self, max_change: Mapping[str, float]) -> Self:
        """Return a copy with these rate limits too, which shares the identification."""
        problem = replace(self, max_change={**self.max_change, **max_change})
        vars(problem)["identification"] = self.identification
        return problem

    def create_design(self) -> Design:
        """Return the robust PID design. The plant must be identifiable."""
        models = [self.nominal_model, *self.sample_models(DESIGN_MODEL_COUNT, DESIGN_STREAM)]
        return design_controller(models, self.recordings, self.limits, self.config, self.output_weights)

    def create_inactive_tuning(self) -> PIDTuning:
        """Return a loop of zero gain, which keeps every action at its initial value."""
        output_index = self.roles.output_names.index(next(iter(self.roles.setpoints)))
        loop = PIDLoop(output_index=output_index, action_index=0, kc=0.0)
        return PIDTuning(period=self.period, action_count=len(self.roles.action_names), loops=(loop,))
