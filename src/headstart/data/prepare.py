"""Validation and preprocessing of a log before training."""

from dataclasses import replace

import numpy as np

from headstart.core.errors import InputError
from headstart.core.expressions import Expression
from headstart.core.spaces import ActionKind
from headstart.data.log import Log
from headstart.data.objective import evaluate_on_transitions
from headstart.data.signals import has_feedback_within_period

CONSTRAINT_PENALTY = 10.0  # in multiples of the reward scale, per standard deviation of constraint violation
CONSTRAINT_MARGIN = 0.02  # standard deviations inside the limit at which the penalty starts


def prepare_log(log: Log) -> Log:
    """Validate `log` for training, and return it at the sampling rate at which the plant is modeled."""
    validate_log(log)
    for name in log.action_space.names:
        values = log.get_column(name)
        if np.ptp(values) == 0:
            raise InputError(
                f"{_get_source_name(log)}: the action {name!r} never changes (it is always {values[0]:g}), "
                "so its effect cannot be learned. Remove it from --action, or log a run in which it varies."
            )
    return select_model_rate(log)


def validate_log(log: Log) -> None:
    """Raise `InputError` if nothing can be fitted to `log`."""
    source_name = _get_source_name(log)
    if log.validation_errors:
        raise InputError(f"{source_name}: {log.validation_errors[0]}")
    if log.action_repeat > 1:
        raise InputError(
            f"{source_name}: each row spans {log.action_repeat} steps of the environment (expected 1), so a "
            "policy trained on it alone would act too often. Give it to dreamer or planet with --env, "
            "or record it without --action-repeat."
        )


def select_model_rate(log: Log) -> Log:
    """Return `log` at its native rate if a faster loop acted within its period, and otherwise unchanged."""
    return _restore_native_rate(log) if has_fast_loop(log) else log


def has_fast_loop(log: Log) -> bool:
    """Whether resampling averaged the actions of a feedback loop that is faster than the control period.

    Such averages look like excitation, and can flip the sign of the fitted gain.
    """
    if log.native_rate_log is None:
        return False
    if log.native_rate_log.is_measured is not None:  # compression hides a loop from the regression below
        return log.action_space.kind is ActionKind.CONTINUOUS and _count_rows_per_period(log) > 1
    return has_feedback_within_period(log.native_rate_log, _count_rows_per_period(log))


def _get_source_name(log: Log) -> str:
    return ", ".join(log.read_options.get("data", ["The log"]))


def _count_rows_per_period(log: Log) -> int:
    if log.period and log.native_rate_log and log.native_rate_log.period:
        return round(log.period / log.native_rate_log.period)
    return 1


def _restore_native_rate(log: Log) -> Log:
    assert log.native_rate_log is not None
    steps_per_period = _count_rows_per_period(log)
    return replace(
        log,
        **log.native_rate_log.get_arrays(),
        **log.native_rate_log.get_masks(),
        identification_log=log.identification_log.native_rate_log if log.identification_log else None,
        steps_per_period=steps_per_period,
    ).add_notes(
        "A faster loop reacted to the observations within each period, so the plant is learned at the log's "
        f"native rate, with each action held for {steps_per_period} of its steps."
    )


def add_constraint_penalty(log: Log) -> Log:
    """Subtract a hinge penalty for each of `log.limits` from the rewards and the reward expression."""
    if log.reward is None or not log.limits:
        return log
    reward_scale = log.build_task_spec().statistics.reward_scale
    reward, expression = log.reward, log.reward_expression
    for limit in log.limits:
        margin = limit.build_margin()
        margin_std = float(evaluate_on_transitions(margin, log).std()) or 1.0
        violation = ("maximum", ("subtract", CONSTRAINT_MARGIN * margin_std, margin.term), 0.0)
        penalty = Expression(
            ("multiply", CONSTRAINT_PENALTY * reward_scale / margin_std, violation), limit.text
        )
        reward = reward - evaluate_on_transitions(penalty, log).astype(np.float32)
        if expression:
            expression = replace(expression, term=("subtract", expression.term, penalty.term))
    return replace(log, reward=reward, reward_expression=expression)
