"""A policy with its chain of action filters: the unit that is stored and exported."""

from collections.abc import Mapping, Sequence
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.names import format_names
from headstart.core.option_values import Range
from headstart.core.schema import register_schema
from headstart.core.spaces import (
    ActionKind,
    ActionSpace,
    Box,
    Choice,
    Image,
    Space,
    get_observation_names,
    get_subspaces,
    join_observation,
)
from headstart.core.task_spec import ColumnStatistics, TaskSpec
from headstart.policies.action_filters import (
    ActionFilter,
    FallbackFilter,
    FilterResult,
    RateLimitFilter,
    ValidationFilter,
)
from headstart.policies.base import Policy
from headstart.policies.safety_config import SafetyConfig
from headstart.policies.state_layout import StateLayout

RANGE_MARGIN = 1 / 3  # the default valid range extends the logged one by this fraction on each side
LINEAR_RANGE_MARGIN = 2.0
MAX_FLOAT32 = float(np.finfo(np.float32).max)


@register_schema("policy.guarded")
@final
class GuardedPolicy(eqx.Module):
    """A deterministic policy whose action passes input validation, a rate limit and the fallback.

    A rate limit adds the previous action to the state. At the first step of an episode the input
    `last_action` is used instead.
    """

    policy: Policy
    valid_ranges: dict[str, Any]  # (low, high) for each key of the observation
    sentinel_values: Any  # values that stand for a missing measurement
    fallback_action: Any
    max_change: Any  # per action and step; None without a rate limit
    observation_space: Space = eqx.field(static=True)
    action_space: ActionSpace = eqx.field(static=True)

    @property
    def is_rate_limited(self) -> bool:
        return self.max_change is not None

    @property
    def state_layout(self) -> StateLayout:
        rate_limit_sizes = {"is_started": 1, "previous_action": self.action_space.size}
        return StateLayout(
            {"policy": self.policy.state_size} | (rate_limit_sizes if self.is_rate_limited else {})
        )

    @property
    def state_size(self) -> int:
        return self.state_layout.size

    @property
    def filters(self) -> list[ActionFilter]:
        """The filter chain, in order."""
        return [
            ValidationFilter(self.valid_ranges, self.sentinel_values, self.observation_space),
            *([RateLimitFilter(self.max_change, self.action_space)] if self.is_rate_limited else []),
            FallbackFilter(self.fallback_action),
        ]

    def create_example_inputs(self) -> dict[str, Any]:
        """Return an unbatched example of each input of `compute_outputs`, by name."""
        subspaces = get_subspaces(self.observation_space)
        examples = {key: np.zeros(subspace.shape, subspace.dtype) for key, subspace in subspaces.items()}
        if self.state_size:
            examples["state"] = np.zeros(self.state_size, np.float32)
        if self.is_rate_limited:
            examples["last_action"] = self.fallback_action
        return examples

    def compute_outputs(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run one unbatched step. The outputs are `action`, `ok` and, if there is a state, `next_state`."""
        obs = {key: inputs[key] for key in get_subspaces(self.observation_space)}
        state, conditions = jnp.zeros(0), []
        if self.state_size:
            conditions.append(jnp.isfinite(inputs["state"]))
            # A non-finite state is reset, or one fault would persist forever.
            state = jnp.where(conditions[-1].all(), inputs["state"], 0)
        segments = self.state_layout.split_state(state)
        policy_state, previous_action = segments["policy"], None
        if self.is_rate_limited:
            last_action = inputs["last_action"]
            conditions.append(jnp.isfinite(last_action))
            previous_action = jnp.where(segments["is_started"] > 0, segments["previous_action"], last_action)
            policy_state = self.policy.initialize_previous_action(policy_state, previous_action)
        next_policy_state, action = self.policy.compute_action(
            policy_state, join_observation(self.observation_space, obs), None
        )
        result = self.apply_filters(obs, action, previous_action, conditions)
        outputs = {"action": result.action, "ok": result.ok}
        if self.state_size:
            policy_state = jnp.where(result.ok, next_policy_state, policy_state)
            outputs["next_state"] = self._build_next_state(policy_state, result.action)
        return outputs

    def apply_filters(
        self,
        obs: Mapping[str, Array],
        action: Array,
        previous_action: Array | None,
        conditions: Sequence[Array] = (),
    ) -> FilterResult:
        """Pass any unbatched `action` through the filter chain. See `ActionFilter` for the arguments."""
        result = FilterResult(action, tuple(conditions))
        for action_filter in self.filters:
            result = action_filter.filter_action(obs, previous_action, result)
        return result

    def record_applied_action(self, state: Array, action: Array) -> Array:
        """Return the state after the actuator received `action` in place of the last output."""
        return self._build_next_state(self.state_layout.split_state(state)["policy"], action)

    def get_metadata(self) -> dict[str, Any]:
        """Return the names, bounds and guard settings, followed by the policy's own metadata."""
        valid_ranges = {
            name: bounds
            for key, box in get_subspaces(self.observation_space).items()
            if isinstance(box, Box)
            for name, bounds in zip(box.names, self.valid_ranges[key].reshape(2, -1).T.tolist(), strict=True)
        }
        return {
            "observations": get_observation_names(self.observation_space),
            **self.action_space.describe_actions(),
            "valid": valid_ranges,
            "missing": self.sentinel_values.tolist(),
            "fallback": self.fallback_action.tolist(),
            "max_change": self.max_change.tolist() if self.is_rate_limited else None,
            **self.policy.get_metadata(),
        }

    def _build_next_state(self, policy_state: Array, applied_action: Array) -> Array:
        policy_state = self.policy.record_applied_action(policy_state, applied_action)
        return self.state_layout.join_segments(
            {"policy": policy_state, "is_started": jnp.ones(1), "previous_action": applied_action}
        )


def create_guarded_policy(
    policy: Policy,
    safety: SafetyConfig,
    task: TaskSpec,
    sentinel_values: Sequence[float] = (),
    is_linear: bool = False,
) -> GuardedPolicy:
    """Return `policy` with the guards of `safety`, whose defaults come from `task`.

    A policy that `is_linear` extrapolates safely, so it gets wider valid ranges.
    """
    safety = safety.resolve_names(task.observation_space, task.action_space)
    valid_ranges = {
        key: _build_valid_range(safety, task, key, is_linear) for key in get_subspaces(task.observation_space)
    }
    guarded_policy = GuardedPolicy(
        policy,
        valid_ranges,
        np.array(sentinel_values, np.float32),
        _build_fallback_action(safety, task.action_space),
        _build_max_change(safety, task.action_space),
        task.observation_space,
        task.action_space,
    )
    reserved_names = {"action", "ok"}
    if guarded_policy.state_size:
        reserved_names |= {"state", "next_state", "last_action"}
    if conflicts := reserved_names & valid_ranges.keys():
        raise InputError(
            f"The name {min(conflicts)!r} is reserved by the exported policy. Rename that observation key."
        )
    return guarded_policy


def _build_valid_range(
    safety: SafetyConfig, task: TaskSpec, key: str, is_linear: bool
) -> NDArray[np.float32]:
    """Return (low, high) of the subspace `key`, with the shape (2, *shape) for a `Box`."""
    subspace = get_subspaces(task.observation_space)[key]
    if isinstance(subspace, Box):
        defaults = dict(zip(subspace.names, _widen_ranges(task.statistics.obs[key], is_linear), strict=True))
        for name, target in task.hold_targets.items() if is_linear else ():
            if name in defaults and isinstance(target, str):  # a valid setpoint must be reachable
                defaults[target] = defaults[name]
        ranges = np.array([safety.valid.get(name, defaults[name]) for name in subspace.names])
        return ranges.T.reshape(2, *subspace.shape).clip(-MAX_FLOAT32, MAX_FLOAT32).astype(np.float32)
    name = key if isinstance(subspace, Image) else subspace.names[0]
    if name in safety.valid:
        raise InputError(f"--valid: {name!r} is an image or a choice; expected a continuous observation.")
    return np.array([-MAX_FLOAT32, MAX_FLOAT32], np.float32)


def _widen_ranges(statistics: ColumnStatistics, is_linear: bool) -> list[Range]:
    """Add `RANGE_MARGIN` on each side. A constant column gets a tenth of its value, and at least 1."""
    low, high = statistics.low.astype(float), statistics.high.astype(float)
    margin = np.where(high > low, RANGE_MARGIN * (high - low), np.maximum(np.abs(low) / 10, 1))
    low, high = low - margin, high + margin
    if is_linear:  # a range that excludes 0 still does, because a dead sensor often reads 0
        extra_margin = (LINEAR_RANGE_MARGIN / RANGE_MARGIN - 1) * margin
        low -= np.where(low > 0, np.minimum(extra_margin, low / 2), extra_margin)
        high += np.where(high < 0, np.minimum(extra_margin, -high / 2), extra_margin)
    return list(zip(low, high, strict=True))


def _build_fallback_action(safety: SafetyConfig, space: ActionSpace) -> NDArray[Any]:
    defaults = zip(space.names, space.get_neutral_action().ravel(), strict=True)
    values = [safety.fallback.get(name, default) for name, default in defaults]
    match space:
        case Choice():
            if values[0] not in space.ids:
                raise InputError(
                    f"--fallback: {values[0]:g} is not among the choices {format_names(space.ids)}."
                )
            return np.array(values[0], np.int32)
        case Box():
            for name, value, low, high in zip(space.names, values, space.low, space.high, strict=True):
                if not np.float32(low) <= np.float32(value) <= np.float32(high):
                    raise InputError(
                        f"--fallback: {name}={value:g} lies outside that action's bounds, {low:g}:{high:g}. "
                        f"If the actuator can reach it, state that with --bounds {name}=LO:HI."
                    )
            return space.clip_action(np.array(values, np.float32))


def _build_max_change(safety: SafetyConfig, space: ActionSpace) -> NDArray[np.float32] | None:
    if not safety.max_change:
        return None
    if space.kind is ActionKind.DISCRETE:
        raise InputError(f"--max-change needs continuous actions, but {space.names[0]!r} is discrete.")
    # An action without a rate limit gets twice its range, which never binds.
    bounds = space.describe_actions()["bounds"].items()
    return np.array(
        [safety.max_change.get(name, 2 * (high - low)) for name, (low, high) in bounds], np.float32
    )
