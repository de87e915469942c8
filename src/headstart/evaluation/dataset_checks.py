"""Checks that a log can identify the effect of its actions. They need no model and no policy."""

from collections.abc import Sequence

import numpy as np

from headstart.core.task_spec import find_hold_targets
from headstart.data.audit import MIN_ACTION_INDEPENDENCE
from headstart.data.log import Log
from headstart.data.signals import compute_action_independence
from headstart.evaluation.checks import Check, CheckName
from headstart.policies.guards import RANGE_MARGIN

TAIL_FRACTION = 0.01  # of the steps, ignored at each end of the control error's distribution
TARGET_TOLERANCE = 0.05  # the fraction of the error's range by which that range may exclude zero
MAX_OUTLIER_EPISODE_FRACTION = 0.2


def check_excitation(log: Log) -> Check:
    """Check that every action varies independently of the observations."""
    name, independence = min(compute_action_independence(log).items(), key=lambda item: item[1])
    passed = independence >= MIN_ACTION_INDEPENDENCE
    finding = f"At least {independence:.0%} of each action's variation is independent of the observations."
    if not passed:
        finding = (
            f"{name!r} follows the observations: only {independence:.0%} of its variation is independent, "
            "so the log can't show its effect."
        )
    next_step = f"Log runs with random steps added to {name!r}, large enough to show in the observations."
    return Check(CheckName.EXCITATION, passed, finding, next_step)


def check_coverage(log: Log, inferred_range_names: Sequence[str]) -> list[Check]:
    """Check that the log covers its targets and, over several episodes, the named exogenous observations."""
    names = inferred_range_names if len(log.compute_episode_lengths()) > 1 else ()
    return [*check_target_coverage(log), *(check_exogenous_range(log, name) for name in names)]


def check_target_coverage(log: Log) -> list[Check]:
    """Check, for each controlled observation, that the log reaches its target."""
    checks = []
    for name, target in find_hold_targets(
        log.reward_expression, log.observation_space, log.exogenous
    ).items():
        error = log.get_column(name) - (log.get_column(target) if isinstance(target, str) else target)
        low, high = np.quantile(error, [TAIL_FRACTION, 1 - TAIL_FRACTION])
        passed = bool(max(low, -high) <= TARGET_TOLERANCE * (high - low))
        target_text = repr(target) if isinstance(target, str) else f"{target:g}"
        finding = f"The log {'' if passed else 'hardly ever '}brings {name!r} to its target, {target_text}."
        next_step = f"Log runs that take {name!r} to both sides of {target_text}."
        checks.append(Check(CheckName.TARGET_COVERAGE, passed, finding, next_step))
    return checks


def check_exogenous_range(log: Log, name: str) -> Check:
    """Check that few episodes take the exogenous observation `name` far outside the range of the others.

    Otherwise the next episode may well leave the valid range that the guards infer from the log.
    """
    values, lengths = log.get_column(name), log.compute_episode_lengths()
    start_indices, episode_count = lengths.cumsum() - lengths, len(lengths)
    lows, highs = np.minimum.reduceat(values, start_indices), np.maximum.reduceat(values, start_indices)
    outlier_count = 0
    for episode in {lows.argmin(), highs.argmax()} if episode_count > 1 else ():
        low, high = np.delete(lows, episode).min(), np.delete(highs, episode).max()
        if max(low - lows[episode], highs[episode] - high) > RANGE_MARGIN * (high - low):
            outlier_count += 1
    passed = outlier_count <= MAX_OUTLIER_EPISODE_FRACTION * episode_count
    finding = f"The runs agree on the range of {name!r}."
    if not passed:
        finding = (
            f"{outlier_count} of {episode_count} runs took {name!r} far beyond the rest. "
            "Another may trip its guard."
        )
    next_step = f"Log more runs, or state its range with --valid {name}=LO:HI."
    return Check(CheckName.EXOGENOUS_RANGE, passed, finding, next_step)
