"""Statistics and warnings about a log, which `inspect` and every run report."""

from typing import Any

import numpy as np

from headstart.core.spaces import ActionKind, Box, Choice, get_observation_names
from headstart.data import signals
from headstart.data.log import Log
from headstart.data.objective import evaluate_on_transitions
from headstart.data.prepare import has_fast_loop

MAX_SATURATED_FRACTION = 0.3
MIN_ACTION_INDEPENDENCE = 0.1


def audit(log: Log) -> dict[str, Any]:
    """Return the statistics of `log` and, under "notes", its warnings, as a JSON-serializable dict."""
    saturation = signals.compute_saturation(log)
    independence = signals.compute_action_independence(log)
    regimes = signals.find_regimes(log)
    lengths = log.compute_episode_lengths()
    returns = None if log.reward is None else log.compute_episode_returns()
    return {
        "episodes": log.episode_count,
        "transitions": len(log),
        "terminated": int(log.terminated.sum()),
        "failures": int(log.failed.sum()),
        "mean_return": log.mean_return,
        "return_range": None if returns is None else [returns.min(), returns.max()],
        "episode_lengths": [int(lengths.min()), int(lengths.max())],
        "observations": get_observation_names(log.observation_space),
        "actions": list(log.action_space.names),
        "discrete": log.action_space.kind is ActionKind.DISCRETE,
        "period": log.period,
        "rows": log.source_row_count or len(log),
        "dropped": dict(log.dropped_row_counts),
        "ranges": {
            name: [float(values.min()), float(values.max())] for name, values in log.iterate_columns()
        },
        "saturation": saturation,
        "independence": independence,
        "regimes": {
            name: [{"share": regime.fraction, "moves": regime.change_rate} for regime in action_regimes]
            for name, action_regimes in regimes.items()
        },
        "notes": collect_warnings(log) + _collect_signal_warnings(log, saturation, independence, regimes),
    }


def collect_warnings(log: Log) -> list[str]:
    """Return the warnings that need no model fitting: inferences, dropped rows, constants and bounds."""
    warnings = [*log.validation_errors, *log.notes]
    for reason, count in log.dropped_row_counts.items():
        warnings.append(f"Dropped {count} {'rows' if count > 1 else 'row'}: {reason}.")
    for name, values in log.iterate_columns():
        if np.ptp(values) == 0:
            effect = (
                "its effect cannot be learned"
                if name in log.action_space.names
                else "nothing is learned from it"
            )
            hint = (
                " That looks like a sentinel for a missing sensor." if signals.find_sentinels(values) else ""
            )
            warnings.append(f"{name!r} is constant: it is always {values[0]:g}, so {effect}.{hint}")
    for limit in log.limits:
        violation_count = int((evaluate_on_transitions(limit, log) == 0).sum())
        warnings.append(f"The log violates the limit {limit.text} on {violation_count} of {len(log)} steps.")
    match log.action_space:
        case Choice() as choice:
            return [*warnings, _describe_discrete_actions(log, choice)]
        case Box() as box:
            return warnings + _collect_bounds_warnings(log, box)


def _describe_discrete_actions(log: Log, space: Choice) -> str:
    description = f"The actions are discrete, with the ids {list(space.ids)}."
    if unseen_ids := sorted(set(space.ids) - set(np.unique(log.action).tolist())):
        description += f" The log never takes {unseen_ids}."
    return description


def _collect_bounds_warnings(log: Log, space: Box) -> list[str]:
    warnings, inferred_ranges = [], []
    for name, low, high, values in zip(space.names, space.low, space.high, log.action.T, strict=True):
        if name in log.actions_with_inferred_bounds:
            inferred_ranges.append(f"{name}={low:g}:{high:g}")
        elif count := int(((values < np.float32(low)) | (values > np.float32(high))).sum()):
            warnings.append(f"{name!r} lies outside its bounds, {low:g}:{high:g}, in {count} logged steps.")
    if inferred_ranges:
        warnings.append(
            f"The bounds are the logged range, {' '.join(inferred_ranges)}. --bounds sets others."
        )
    return warnings


def _collect_signal_warnings(
    log: Log,
    saturation: dict[str, float],
    independence: dict[str, float],
    regimes: dict[str, list[signals.Regime]],
) -> list[str]:
    warnings = []
    if has_fast_loop(log):
        warnings.append("A faster loop reacts within each period, so training uses the log's native rate.")
    for name in log.action_space.names:
        if np.ptp(log.get_column(name)) == 0:
            continue
        if saturation.get(name, 0) > MAX_SATURATED_FRACTION:
            warnings.append(
                f"{name!r} is saturated, at one of its bounds, on {saturation[name]:.0%} of the steps."
            )
        if independence[name] < MIN_ACTION_INDEPENDENCE:
            warnings.append(
                f"{name!r} follows the observations: only {independence[name]:.0%} of its variation is "
                "independent of them. With so little excitation, its effect is hard to learn. "
                "Log some steps or dither on it."
            )
        if name in regimes:
            rates = "; ".join(
                f"on {regime.change_rate:.0%} of steps for {regime.fraction:.0%} of the time"
                for regime in regimes[name]
            )
            warnings.append(
                f"The log mixes regimes, such as manual and automatic operation. {name!r} changes {rates}."
            )
    return warnings
