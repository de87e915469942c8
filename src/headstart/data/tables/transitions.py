"""Conversion of table rows to a `Log`.

Row t contains the observation at time t and the action applied from t to t+1.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.names import format_names
from headstart.core.spaces import ActionSpace, Box, Choice
from headstart.data.log import Log
from headstart.data.objective import describe_reward_alignment, evaluate_expression
from headstart.data.options import LogOptions
from headstart.data.signals import collect_sentinel_warnings
from headstart.data.tables.conditions import EXCLUDED_REASON, read_selected_rows
from headstart.data.tables.historian import HistorianExport
from headstart.data.tables.resampling import (
    Indices,
    Mask,
    TransitionIndices,
    average_per_transition,
    index_native_transitions,
    resample_transitions,
    sum_per_transition,
)
from headstart.data.tables.roles import ColumnRoles, resolve_column_roles
from headstart.data.tables.rows import MAX_PERIOD_RATIO, Rows
from headstart.data.tables.table import Table

GATHER_CHUNK_ROWS = 4096


class RowMasks(NamedTuple):
    """Boolean properties of each row."""

    is_complete: Mask  # no requested value is missing
    is_start: Mask  # a transition starts at this row
    has_successor: Mask  # the next row contains that transition's next observation
    is_terminal: Mask  # that transition terminates its episode
    is_failure: Mask  # that termination is a failure


def build_log(tables: Sequence[Table], options: LogOptions) -> Log:
    """Read the columns that `options` names from `tables`, and convert them to transitions."""
    source_name = tables[0].source_name + (f" and {len(tables) - 1} more" if len(tables) > 1 else "")
    if options.long:
        export = HistorianExport(tables, options)
        roles = resolve_column_roles(export.tags, source_name, options)
        rows = export.pivot_rows(roles)
    else:
        roles = resolve_column_roles(tables[0].column_names, tables[0].source_name, options)
        rows = read_selected_rows(tables, roles, options)
    rows = replace(rows, notes=(*tables[0].skipped_file_notes, *rows.notes))
    if rows.selection is None or rows.selection.is_selected.all():
        return _convert_rows(rows, roles, options, source_name)
    is_selected, is_usable, _ = rows.selection
    if not is_selected.any():
        raise InputError(f"{source_name}: no row satisfies --where {options.where!r}.")
    log = _convert_rows(_blank_rows(rows, ~is_selected), roles, options, source_name)
    if (is_usable == is_selected).all():
        return log
    identification_log = _convert_rows(_blank_rows(rows, ~is_usable), roles, options, source_name)
    return replace(
        log, identification_log=identification_log, validation_errors=identification_log.validation_errors
    )


def _blank_rows(rows: Rows, is_excluded: Mask) -> Rows:
    """Return `rows` with every value missing where `is_excluded`, which ends a segment there."""
    columns = {name: np.where(is_excluded, np.nan, values) for name, values in rows.columns.items()}
    return replace(rows, columns=columns)


def _convert_rows(rows: Rows, roles: ColumnRoles, options: LogOptions, source_name: str) -> Log:
    masks = _compute_row_masks(rows, roles, has_episode_ids=bool(options.episode))
    if not masks.is_start.any():
        empty_names = [name for name, values in rows.columns.items() if np.isnan(values).all()]
        cause = (
            f"{format_names(empty_names)} never has a value" if empty_names else "no usable rows are adjacent"
        )
        scope = " in the rows that --where selects" if options.where else ""
        raise InputError(f"{source_name}: {cause}{scope}, so the log has no transitions.")
    notes = list(rows.notes)
    validation_errors = (
        [] if options.missing else collect_sentinel_warnings(rows.columns, roles.observation_names)
    )

    indices = index_native_transitions(masks.is_start, masks.has_successor, masks.is_terminal)
    period = options.period or rows.period
    native_rate_log = None
    if rows.times is not None and period and (options.period or options.long):
        if not options.long:
            _validate_period(rows, period, options)
        if not options.long or (rows.scan_period and period > MAX_PERIOD_RATIO * rows.scan_period):
            native_rate_log = _build_native_rate_log(rows, roles, indices, masks, options)
        indices = resample_transitions(
            indices, rows.times, masks.is_terminal, period, allow_jitter=not options.long
        )
        notes.append(f"Resampled to {period:g} s, with the observations at the start of each period.")
        if not len(indices.obs_rows):
            raise InputError(f"{source_name}: no contiguous segment lasts a whole --period of {period:g} s.")
    elif longest_period := rows.common_period:
        validation_errors.append(
            f"The files were logged at different periods, from {min(rows.periods.values()):g} to "
            f"{longest_period:g} s. Resample them to one with --period {longest_period:.2g}."
        )
    if reward := roles.objective.reward:
        notes.append(describe_reward_alignment(reward, bool(roles.get_logged_column(reward))))

    log = replace(
        _assemble_log(rows, roles, indices, masks, options),
        period=period,
        native_rate_log=native_rate_log,
        source_row_count=rows.source_row_count,
        dropped_row_counts=dict(rows.dropped_row_counts + _count_unused_rows(rows, indices, masks)),
        notes=tuple(notes),
        validation_errors=tuple(validation_errors),
    )
    return roles.objective.attach_to_log(log)


def _compute_row_masks(rows: Rows, roles: ColumnRoles, has_episode_ids: bool) -> RowMasks:
    # A row can end a transition if it has an observation, and start one if it has every value.
    has_observation = np.ones(len(rows), bool) if rows.times is None else ~np.isnan(rows.times)
    is_complete = has_observation.copy()
    for name, values in rows.columns.items():
        is_complete &= ~np.isnan(values)
        if name not in (*roles.action_names, *roles.logged_columns):
            has_observation &= ~np.isnan(values)
    has_successor = rows.has_successor & is_complete & np.roll(has_observation, -1)

    # A transition terminates either by a flag in its own row, or because its next row is a terminal state.
    is_flagged, enters_terminal, is_failure = np.zeros((3, len(rows)), bool)
    for condition in roles.objective.end_conditions:
        if flag_column := roles.get_logged_column(condition):
            is_set = np.nan_to_num(rows.columns[flag_column]) != 0
            # Sensors often drop out at a trip. The termination then moves to the transition into that row.
            precedes_dropout = np.roll(is_set & ~is_complete, -1) & rows.has_successor & is_complete & ~is_set
            is_flagged |= is_set & is_complete
            enters_terminal |= precedes_dropout
            is_met = (is_set & is_complete) | precedes_dropout
        else:
            start_rows = np.flatnonzero(has_successor)
            columns = {
                name: rows.columns[name][start_rows if name in roles.action_names else start_rows + 1]
                for name in condition.columns
            }
            is_met = np.zeros(len(rows), bool)
            is_met[start_rows] = evaluate_expression(condition, columns, len(start_rows)) != 0
            enters_terminal |= is_met
        if condition is roles.objective.failure:
            is_failure |= is_met

    # No transition starts from a terminal state. The row after a flag starts the next episode, unless the
    # episode ids show that it is the final observation of this one.
    is_final_observation = has_episode_ids & np.roll(is_flagged & rows.has_successor, 1) & ~rows.has_successor
    is_terminal = is_flagged | enters_terminal
    is_start = (has_successor | is_terminal) & ~np.roll(enters_terminal, 1) & ~is_final_observation
    has_successor &= ~is_flagged | enters_terminal | np.roll(is_final_observation, -1)
    return RowMasks(is_complete, is_start, has_successor, is_start & is_terminal, is_start & is_failure)


def _build_native_rate_log(
    rows: Rows, roles: ColumnRoles, indices: TransitionIndices, masks: RowMasks, options: LogOptions
) -> Log | None:
    """Build the log without resampling or, if the files' rates differ, at the slowest of them."""
    period = rows.scan_period or rows.common_period
    if rows.times is not None and period:
        indices = resample_transitions(
            indices, rows.times, masks.is_terminal, period, allow_jitter=not options.long
        )
    if not len(indices.obs_rows):
        return None
    log = _assemble_log(replace(rows, columns=dict(rows.columns)), roles, indices, masks, options)
    return replace(log, period=period or rows.period)


def _validate_period(rows: Rows, period: float, options: LogOptions) -> None:
    for source_name, sampling_period in rows.periods.items():
        if sampling_period > MAX_PERIOD_RATIO * period and not options.max_gap:
            raise InputError(
                f"{source_name} has a row every {sampling_period:g} s, so --period {period:g} would upsample "
                "it. Choose a longer period or, if rows are logged only on change, give --max-gap."
            )


def _count_unused_rows(rows: Rows, indices: TransitionIndices, masks: RowMasks) -> Counter[str]:
    """Count the source rows that no transition spans, by reason. The reasons are keys in JSON output."""
    opened_counts, closed_counts = (
        np.bincount(boundaries, minlength=len(rows) + 1)[: len(rows)]
        for boundaries in (indices.obs_rows, indices.next_obs_rows + 1)
    )
    is_unused = (opened_counts - closed_counts).cumsum() == 0
    is_in_episode = masks.is_start | np.roll(masks.is_start, 1)
    is_selected = rows.selection.is_selected if rows.selection else np.ones(len(rows), bool)
    reason_masks = {
        EXCLUDED_REASON: ~is_selected,
        "a value is missing": ~masks.is_complete & is_selected,
        "less than a period is left of the episode": masks.is_complete & is_in_episode,
        "after a true end, or alone between two cuts": masks.is_complete & ~is_in_episode,
    }
    multiplicities = 1 if rows.multiplicities is None else rows.multiplicities
    return +Counter(
        {reason: int(((is_unused & mask) * multiplicities).sum()) for reason, mask in reason_masks.items()}
    )


def _assemble_log(
    rows: Rows, roles: ColumnRoles, indices: TransitionIndices, masks: RowMasks, options: LogOptions
) -> Log:
    """Build the arrays of a log. The observation columns are removed from `rows` to limit peak memory."""
    columns, transition_count = rows.columns, len(indices.obs_rows)
    if options.discrete:
        actions = {name: columns[name][indices.obs_rows] for name in roles.action_names}
    else:
        actions = {
            name: average_per_transition(columns[name], rows.times, indices) for name in roles.action_names
        }

    reward, unpaired_reward = None, 0.0
    if reward_column := roles.get_logged_column(roles.objective.reward):
        reward = sum_per_transition(columns[reward_column], indices).astype(np.float32)
        # A reward on an episode's last row belongs to no transition, but is part of the episode's return.
        unpaired_reward = float(np.nansum(columns[reward_column]) - reward.sum(dtype=np.float64))
    elif expression := roles.objective.reward:
        next_values = {name: columns[name][indices.next_obs_rows] for name in expression.columns}
        reward = evaluate_expression(expression, next_values | actions, transition_count).astype(np.float32)

    observation_columns = [columns.pop(name) for name in roles.observation_names]
    obs = _gather_rows(observation_columns, indices.obs_rows)
    final_obs = _gather_rows(observation_columns, indices.next_obs_rows[indices.is_episode_end])
    del observation_columns
    next_obs = np.roll(obs, -1, axis=0)
    next_obs[indices.is_episode_end] = final_obs

    action = np.column_stack(list(actions.values()))
    action_space: ActionSpace
    if options.discrete:
        action_space = Choice(action, *roles.action_names)
    else:
        action_space = Box(action.min(0), action.max(0), roles.action_names)
    terminated = sum_per_transition(masks.is_terminal.astype(float), indices) > 0
    return Log(
        obs=obs,
        action=action.reshape(transition_count, *action_space.shape).astype(action_space.dtype),
        reward=reward,
        next_obs=next_obs,
        terminated=terminated,
        truncated=indices.is_episode_end & ~terminated,
        failed=sum_per_transition(masks.is_failure.astype(float), indices) > 0,
        observation_space=Box(
            np.full(len(roles.observation_names), -np.inf), np.inf, roles.observation_names
        ),
        action_space=action_space,
        actions_with_inferred_bounds=tuple(roles.action_names),
        sentinel_values=options.sentinel_values,
        unpaired_reward=unpaired_reward,
        is_manual=_find_manual_transitions(rows, indices),
        is_measured=_find_measured_values(rows, indices),
    )


def _find_manual_transitions(rows: Rows, indices: TransitionIndices) -> Mask | None:
    """Return [transition, action], true if the action is in manual mode for any part of the transition."""
    if rows.selection is None or not rows.selection.is_manual.any():
        return None
    is_manual = rows.selection.is_manual
    counts = np.column_stack([sum_per_transition(column.astype(float), indices) for column in is_manual.T])
    mask: Mask = is_manual[indices.obs_rows] | (counts > 0)
    return mask if mask.any() else None


def _find_measured_values(rows: Rows, indices: TransitionIndices) -> Mask | None:
    """Return [transition, observations + actions], true where a tag has a sample since the previous one."""
    if rows.sample_indices is None:
        return None
    samples = np.column_stack([values[indices.obs_rows] for values in rows.sample_indices.values()])
    mask: Mask = np.diff(samples, axis=0, prepend=-1) != 0
    return None if mask.all() else mask


def _gather_rows(columns: Sequence[NDArray[Any]], row_indices: Indices) -> NDArray[np.float32]:
    """Return shape (row_count, column_count). Chunks fit the CPU cache, and avoid a full temporary copy."""
    output = np.empty((len(row_indices), len(columns)), np.float32)
    for start in range(0, len(row_indices), GATHER_CHUNK_ROWS):
        chunk = slice(start, start + GATHER_CHUNK_ROWS)
        output[chunk] = np.transpose([column[row_indices[chunk]] for column in columns])
    return output
