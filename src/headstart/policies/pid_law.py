"""The discrete-time PID law, as pure functions over an array namespace (`numpy` or `jax.numpy`).

With q = (1 − z⁻¹) / period in place of s, loop i computes

    vᵢ = kc · (b·r − y + (r − y) / (ti·q) + td·q / (1 + filter_time·q) · (c·r − y))

and the action is v @ mixing plus gain · (1 + lead_time·q) / (1 + lag_time·q) · d for each measured
disturbance d, limited in rate and range. Anti-windup is back-calculation with time constant ti.
"""

from itertools import accumulate, pairwise
from types import ModuleType
from typing import Any, NamedTuple

from headstart.core.schema import register_schema

type Array = Any  # of the namespace `xp`


@register_schema("policy.pid_parameters")
class PIDParameters(NamedTuple):
    """The law's coefficients, in user units and seconds."""

    period: Array  # []
    kc: Array  # [loop_count], signed
    integral_rate: Array  # [loop_count], 1 / ti
    td: Array  # [loop_count]
    filter_time: Array  # [loop_count]
    proportional_weight: Array  # [loop_count], b
    derivative_weight: Array  # [loop_count], c
    mixing: Array  # [loop_count, action_count]; one 1 in each row unless there is a decoupler
    feedforward_gain: Array  # [disturbance_count, action_count]
    lead_time: Array  # [disturbance_count, action_count]
    lag_time: Array  # [disturbance_count, action_count]
    tracking_fraction: Array  # [action_count], of (applied − computed) that is added to the integral
    initial_action: Array  # [action_count], the bias when no previous action is known
    min_action: Array  # [action_count]
    max_action: Array  # [action_count]
    max_action_change: Array  # [action_count], per step; may be infinite


class _State(NamedTuple):
    has_observation: Array
    has_action: Array
    measurements: Array
    setpoints: Array
    slopes: Array  # the filtered derivative of c·r − y
    disturbances: Array
    disturbance_slopes: Array
    integral: Array  # relative to `initial_action`; also holds the static feedforward and (b − 1)·kc·r
    action: Array


def get_state_size(parameters: PIDParameters) -> int:
    """Return the length of the flat state, which starts as zeros."""
    return sum(_get_field_sizes(parameters))


def compute_action(
    parameters: PIDParameters,
    state: Array,
    measurements: Array,
    setpoints: Array,
    disturbances: Array,
    xp: ModuleType,
) -> tuple[Array, Array]:
    """Return the next state and the action, [..., action_count].

    Args:
        state: [..., get_state_size(parameters)].
        measurements: [..., loop_count], in the order of the loops.
        setpoints: [..., loop_count].
        disturbances: [..., disturbance_count]; the count may be 0.
        xp: The array namespace.
    """
    p, last = parameters, _split_state(parameters, state)
    errors = setpoints - measurements
    setpoint_changes = last.has_observation * (setpoints - last.setpoints)
    changes = p.derivative_weight * setpoint_changes - last.has_observation * (
        measurements - last.measurements
    )
    slopes = (p.filter_time * last.slopes + changes) / (p.filter_time + p.period)
    direct_terms = (p.kc * (errors + p.td * slopes)) @ p.mixing
    increments = p.period * p.integral_rate * errors + (p.proportional_weight - 1) * setpoint_changes
    is_takeover = last.has_action > last.has_observation
    integral = xp.where(is_takeover, last.action - p.initial_action - direct_terms, last.integral)
    integral = integral + (p.kc * increments) @ p.mixing

    disturbance_slopes = last.disturbance_slopes
    if p.lag_time.size:
        changes = last.has_observation * (disturbances - last.disturbances)
        rates = xp.reshape(disturbance_slopes, (*state.shape[:-1], *p.lag_time.shape))
        rates = (p.lag_time * rates + changes[..., None]) / (p.lag_time + p.period)
        direct_terms = direct_terms + xp.sum(p.feedforward_gain * (p.lead_time - p.lag_time) * rates, axis=-2)
        integral = integral + changes @ p.feedforward_gain
        disturbance_slopes = xp.reshape(rates, disturbance_slopes.shape)

    computed = p.initial_action + integral + direct_terms
    limited = _clip_values(computed, last.action - p.max_action_change, last.action + p.max_action_change, xp)
    action = _clip_values(xp.where(last.has_action > 0, limited, computed), p.min_action, p.max_action, xp)
    integral = integral + p.tracking_fraction * (action - computed)
    one = xp.ones_like(last.has_action)
    fields = _State(
        one, one, measurements, setpoints, slopes, disturbances, disturbance_slopes, integral, action
    )
    return _join_state(fields, xp), action


def record_applied_action(parameters: PIDParameters, state: Array, action: Array, xp: ModuleType) -> Array:
    """Return the state after the actuator got `action`, [..., action_count], whatever was computed.

    On the initial state, this sets the previous action from which the law takes over without a bump.
    """
    last = _split_state(parameters, state)
    integral = last.integral + parameters.tracking_fraction * (action - last.action)
    return _join_state(
        last._replace(has_action=xp.ones_like(last.has_action), integral=integral, action=action), xp
    )


def _clip_values(values: Array, lower: Array, upper: Array, xp: ModuleType) -> Array:
    return xp.minimum(xp.maximum(values, lower), upper)


def _get_field_sizes(parameters: PIDParameters) -> tuple[int, ...]:
    loops, actions = parameters.mixing.shape
    disturbances = len(parameters.lag_time)
    return 1, 1, loops, loops, loops, disturbances, disturbances * actions, actions, actions


def _split_state(parameters: PIDParameters, state: Array) -> _State:
    edges = accumulate(_get_field_sizes(parameters), initial=0)
    return _State(*[state[..., start:stop] for start, stop in pairwise(edges)])


def _join_state(fields: _State, xp: ModuleType) -> Array:
    return xp.concatenate([field for field in fields if field.shape[-1]], axis=-1)
