"""The control objective: reward, termination conditions and constraints, as expressions over columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.expressions import Expression
from headstart.core.names import find_matching_indices, get_column_index
from headstart.core.spaces import MAX_MAGNITUDE, get_observation_names
from headstart.data.log import Log
from headstart.data.options import LogOptions


@dataclass(frozen=True)
class ObjectiveSpec:
    """The parsed values of --reward and --hold, --terminal, --failure, --limit and --exogenous."""

    reward: Expression | None
    terminal: Expression | None
    failure: Expression | None
    limits: tuple[Expression, ...]
    exogenous: tuple[str, ...]
    extra_reward: Expression | None = None  # the part of `reward` that --reward adds to --hold

    @property
    def end_conditions(self) -> list[Expression]:
        return [condition for condition in (self.terminal, self.failure) if condition]

    def attach_to_log(self, log: Log) -> Log:
        """Return `log` with the reward expression, constraints and exogenous columns that training needs."""
        observation_names = get_observation_names(log.observation_space)
        available_columns = set(log.column_names)
        observed_expressions = [("--limit", limit) for limit in self.limits]
        if self.extra_reward:
            observed_expressions.append(("With --hold, --reward", self.extra_reward))
        for flag, expression in observed_expressions:
            if unobserved := expression.columns - available_columns:
                raise InputError(
                    f"{flag} refers to {min(unobserved)!r}, which the policy does not observe. "
                    "Add it to --obs."
                )
        for name in self.exogenous:
            if name in log.action_space.names:
                raise InputError(f"{name!r} is an action, so it cannot be --exogenous or a --hold target.")
            if name not in observation_names:
                log = log.add_notes(f"{name!r} is not in --obs, so the policy will not observe it.")
        if self.reward:
            is_computable = self.reward.columns <= available_columns
            log = replace(log, reward_expression=self.reward if is_computable else None)
        observed_exogenous = [name for name in self.exogenous if name in observation_names]
        exogenous = tuple(dict.fromkeys([*log.exogenous, *observed_exogenous]))
        return replace(log, limits=log.limits + self.limits, exogenous=exogenous)


def parse_objective(
    options: LogOptions, column_names: Sequence[str], resolve_column: Callable[[str, str], str]
) -> ObjectiveSpec:
    """Parse the objective in `options`. `resolve_column(name, flag)` returns a column's canonical name."""

    def parse_expression(text: str, flag: str) -> Expression:
        # An expression that is exactly one column name needs no backticks.
        if not text.isidentifier() and find_matching_indices(text, column_names):
            text = f"`{text}`"
        return Expression.parse_text(text, lambda name: resolve_column(name, flag), flag)

    setpoints = {
        resolve_column(name, "--hold"): resolve_column(target, "--hold")
        if isinstance(target, str)
        else target
        for name, target in options.hold.items()
    }
    reward = parse_expression(options.reward, "--reward") if options.reward else None
    terminal = parse_expression(options.terminal, "--terminal") if options.terminal else None
    failure = parse_expression(options.failure, "--failure") if options.failure else None
    limits = tuple(parse_expression(text, "--limit") for text in options.limit)
    exogenous = [resolve_column(name, "--exogenous") for name in options.exogenous]
    exogenous += [name for name in setpoints.values() if isinstance(name, str) and name not in setpoints]
    extra_reward = reward if setpoints else None
    if setpoints:
        reward = Expression.from_targets(setpoints)
        reward = reward.add_expression(extra_reward) if extra_reward else reward
    return ObjectiveSpec(
        reward=reward,
        extra_reward=extra_reward,
        terminal=terminal,
        failure=failure,
        limits=limits,
        exogenous=tuple(dict.fromkeys(exogenous)),
    )


def parse_log_objective(log: Log, options: LogOptions) -> ObjectiveSpec:
    """Parse the objective in `options` over the columns of an existing log."""
    names = log.column_names
    return parse_objective(options, names, lambda name, flag: names[get_column_index(name, names, flag)])


def evaluate_expression(
    expression: Expression, columns: Mapping[str, NDArray[Any]], row_count: int
) -> NDArray[np.float64]:
    """Evaluate `expression` on columns of shape (row_count,). A non-finite result raises `InputError`."""
    with np.errstate(all="ignore"):
        result = np.broadcast_to(expression.compute_value(columns, np), row_count)
    invalid_rows = np.flatnonzero(~(np.abs(result) < MAX_MAGNITUDE))
    if invalid_rows.size:
        row = invalid_rows[0]
        inputs = ", ".join(f"{name}={columns[name][row]:g}" for name in sorted(expression.columns))
        raise InputError(
            f"{expression.text!r} evaluates to {result[row]:g} where {inputs}; "
            "expected a finite value on every row."
        )
    return result


def evaluate_on_transitions(expression: Expression, log: Log) -> NDArray[np.float64]:
    """Evaluate `expression` on the next observation and the action of each transition."""
    columns = {name: log.get_column(name) for name in expression.columns}
    return evaluate_expression(expression, columns, len(log))


def apply_objective(log: Log, options: LogOptions) -> Log:
    """Apply the objective in `options` to a dataset: a reward replaces its own, and conditions are added."""
    objective = parse_log_objective(log, options)
    if objective.reward:
        reward = evaluate_on_transitions(objective.reward, log).astype(np.float32)
        note = describe_reward_alignment(objective.reward, is_logged_column=False)
        log = replace(log, reward=reward, unpaired_reward=0.0).add_notes(note)
    for condition in objective.end_conditions:
        is_met = evaluate_on_transitions(condition, log) != 0
        failed = log.failed | is_met if condition is objective.failure else log.failed
        log = replace(
            log, terminated=log.terminated | is_met, truncated=log.truncated & ~is_met, failed=failed
        )
    return objective.attach_to_log(log)


def describe_reward_alignment(reward: Expression, is_logged_column: bool) -> str:
    """Return a note that states which rows the reward of a transition is taken from."""
    if is_logged_column:
        source = "as logged in row t"
    else:
        source = "on the observations of row t+1 and the actions of row t"
    return f"The reward for the step from row t to t+1 is {reward.text}, {source}."
