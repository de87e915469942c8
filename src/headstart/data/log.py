"""The Log: transitions in the user's units, in the order in which they happened."""

import hashlib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headstart.core.errors import InputError
from headstart.core.expression import Expression
from headstart.core.history import History
from headstart.core.names import position
from headstart.core.settings import Range
from headstart.core.spaces import ActionSpace, Box, Choice, Image, Space, join, parts, reading_names, split
from headstart.core.spec import Moments, Spec, Statistics, Transition
from headstart.data import arrays


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Every episode ends with `terminated` (a true end) or `truncated` (any other)."""

    obs: Any  # an array, or a dict of arrays
    action: NDArray[Any]
    reward: NDArray[np.float32] | None
    next_obs: Any
    terminated: NDArray[np.bool_]
    truncated: NDArray[np.bool_]
    failed: NDArray[np.bool_]  # the true ends that pay the worst for ever after
    observation_space: Space
    action_space: ActionSpace

    # What is known of the task.
    logged_bounds: tuple[str, ...] = ()  # commands whose bounds are only their logged range
    period: float | None = None  # seconds between commands
    repeat: int = 1  # steps of this log in that period
    held: int = 1  # steps of the environment in one of this log's, after --action-repeat
    formula: Expression | None = None  # the reward, where readings and commands determine it
    limits: tuple[Expression, ...] = ()
    exogenous: tuple[str, ...] = ()
    history: History | None = None  # what follows the readings in each observation
    missing: tuple[float, ...] = ()  # the values by which sensors report a fault

    # How it was read.
    source: Mapping[str, Any] = field(default_factory=dict)  # the options that read it again
    rows: int = 0  # in the files
    dropped: Mapping[str, int] = field(default_factory=dict)  # rows, by reason
    unpaired_reward: float = 0.0  # logged on rows that start no step
    own_rate: Log | None = None  # the log before resampling
    notes: tuple[str, ...] = ()  # what was inferred
    objections: tuple[str, ...] = ()  # what must be settled before training on it

    ARRAYS: ClassVar = ("obs", "action", "reward", "next_obs", "terminated", "truncated", "failed")

    @classmethod
    def from_arrays(
        cls,
        obs: ArrayLike | Mapping[str, ArrayLike],
        action: ArrayLike,
        reward: ArrayLike | None,
        next_obs: ArrayLike | Mapping[str, ArrayLike],
        terminated: ArrayLike | None = None,
        truncated: ArrayLike | None = None,
        *,
        observation_space: Space | None = None,
        action_space: ActionSpace | None = None,
        discrete: bool | None = None,
        copy: bool = True,
    ) -> Self:
        """Check arrays that have one row per transition. Without `copy`, they must not change later.

        Spaces that aren't given are read off the arrays. Actions are then choices if `discrete`
        says so or, without it, if they are a one-dimensional array of an integer type.
        """
        space = observation_space or arrays.observation_space(obs)
        before, after = (
            arrays.observations("obs", obs, space),
            arrays.observations("next_obs", next_obs, space),
        )
        commands = action_space or arrays.action_space(action, discrete)
        if isinstance(commands, Box):
            commands.require_bounded()
        given = {"reward": reward, "terminated": terminated, "truncated": truncated}
        columns = {name: arrays.column(name, values) for name, values in given.items() if values is not None}
        columns["action"] = arrays.rows("action", action, commands)
        if copy:
            before, after, columns = deepcopy(before), deepcopy(after), deepcopy(columns)
        count = arrays.common_length(
            columns
            | {arrays.label("obs", key, space): rows for key, rows in before.items()}
            | {arrays.label("next_obs", key, space): rows for key, rows in after.items()}
        )
        ends, cuts = (arrays.flags(name, columns.get(name), count) for name in ("terminated", "truncated"))
        cuts[-1] = True
        log = cls(
            join(space, before), columns["action"], columns.get("reward"), join(space, after),
            ends, cuts & ~ends, np.zeros(count, bool), space, commands,
            logged_bounds=commands.names if action_space is None and isinstance(commands, Box) else (),
        )  # fmt: skip
        if jumps := int(log.breaks().sum()) - log.episodes:
            log = log.noting(
                f"At {jumps} of {count} steps next_obs is not the following obs, yet no episode ends."
            )
        return log

    def __len__(self) -> int:
        return len(self.action)

    def __repr__(self) -> str:
        return f"Log({len(self)} transitions in {self.episodes} episodes)"

    @property
    def episodes(self) -> int:
        return int((self.terminated | self.truncated).sum())

    @property
    def mean_return(self) -> float | None:
        """Over all logged rewards."""
        if self.reward is None:
            return None
        return (float(self.reward.sum(dtype=np.float64)) + self.unpaired_reward) / self.episodes

    def lengths(self) -> NDArray[np.intp]:
        """Of each episode."""
        return np.diff(np.flatnonzero(self.terminated | self.truncated), prepend=-1)

    def returns(self) -> NDArray[np.float64]:
        """Of each episode."""
        assert self.reward is not None
        lengths = self.lengths()
        return np.add.reduceat(self.reward, lengths.cumsum() - lengths, dtype=float)

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def bounded(self, bounds: Mapping[str, Range]) -> Self:
        """The log with these actuator ranges in place of the ones that it has."""
        space = self.action_space
        if not bounds:
            return self
        if isinstance(space, Choice):
            raise InputError("--bounds is for continuous commands, and these are choices.")
        bounded = space.with_bounds(bounds)
        stated = {space.names[position(name, space.names, "--bounds")] for name in bounds}
        bounded.require_bounded()
        return replace(
            self, action_space=bounded, logged_bounds=tuple(n for n in self.logged_bounds if n not in stated)
        )

    @property
    def column_names(self) -> list[str]:
        return [name for name, _ in self.columns()]

    def columns(self) -> Iterator[tuple[str, NDArray[Any]]]:
        """What formulas see of each step: its next readings, without images, and its commands."""
        values = split(self.observation_space, self.next_obs)
        readings = [(part, values[key]) for key, part in parts(self.observation_space).items()]
        for part, rows in [*readings, (self.action_space, self.action)]:
            if not isinstance(part, Image):
                yield from zip(part.names, rows.reshape(len(self), -1).T, strict=True)

    def column(self, name: str) -> NDArray[np.float64]:
        return dict(self.columns())[name].astype(float)

    def breaks(self) -> NDArray[np.bool_]:
        """The steps after which an episode ends, or the next observation is not the following one."""
        return self.terminated | self.truncated | ~np.append(self._same(1), False)

    def ages(self) -> NDArray[np.intp]:
        """For each step, how many unbroken ones lead up to it."""
        rows = np.arange(len(self))
        return rows - np.maximum.accumulate(rows * np.roll(self.breaks(), 1))

    def take(self, rows: NDArray[np.intp]) -> Self:
        """The log of those steps, cut wherever they skip any."""
        taken = {name: _taken(getattr(self, name), rows) for name in self.ARRAYS}
        taken["truncated"] |= np.append(np.diff(rows) != 1, True) & ~taken["terminated"]
        return replace(self, **taken)

    def spec(self) -> Spec:
        """What a method needs to know."""
        space, obs, change = self.observation_space, {}, {}
        for key, part in parts(space).items():
            before, after = split(space, self.obs)[key], split(space, self.next_obs)[key]
            if isinstance(part, Box):
                before, after = before.reshape(len(self), -1), after.reshape(len(self), -1)
                obs[key], change[key] = Moments.of(np.vstack([before, after])), Moments.of(after - before)
            elif isinstance(part, Image):
                obs[key] = Moments.of(before[:: max(1, len(self) // 200)].ravel())
        statistics = Statistics(
            transitions=len(self),
            obs=obs,
            change=change,
            action=Moments.of(self.action_space.vector(self.action_space.encode(self.action))),
            reward=None if self.reward is None else Moments.of(self.reward),
            return_range=0.0 if self.reward is None else float(np.ptp(self.returns())),
            terminates=bool(self.terminated.any()),
            fails=bool(self.failed.any()),
            loses_final_readings=bool((self.terminated & self._same(0)).any()),
        )
        return Spec(
            space, self.action_space, statistics, self.formula, self.exogenous, self.repeat, self.history
        )

    def transitions(self) -> Transition:
        reward = np.zeros(len(self), np.float32) if self.reward is None else self.reward
        action = self.action_space.encode(self.action)
        flags = self.terminated.astype(np.float32), self.failed.astype(np.float32)
        next_action = None
        if isinstance(self.action_space, Box):
            next_action = np.where(self.breaks()[:, None], np.float32(np.nan), np.roll(action, -1, axis=0))
        recalled = self.history and (self.ages() >= max(self.history.lags)).astype(np.float32)
        return Transition(self.obs, action, reward, self.next_obs, *flags, next_action, recalled)

    def content_hash(self) -> str:
        """Covers everything that training depends on, and not where it was read from."""
        space, actions = self.observation_space, self.action_space
        limits = actions.limits() if isinstance(actions, Box) else [np.array(actions.ids)]
        described = (reading_names(space), actions.names, self.formula and self.formula.term, self.exogenous)
        digest = hashlib.sha256(repr((*described, self.missing, self.repeat)).encode())
        readings = [*split(space, self.obs).values(), *split(space, self.next_obs).values()]
        for values in (
            *readings,
            self.action,
            self.reward,
            self.terminated,
            self.truncated,
            self.failed,
            *limits,
        ):
            if values is not None:
                digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()

    def _same(self, shift: int) -> NDArray[np.bool_]:
        """For each step, whether its next observation equals the observation `shift` steps on."""
        before, after = split(self.observation_space, self.obs), split(self.observation_space, self.next_obs)
        equal = [before[key][shift:] == after[key][: len(self) - shift] for key in before]
        return np.logical_and.reduce([rows.all(axis=tuple(range(1, rows.ndim))) for rows in equal])


def _taken(values: Any, rows: NDArray[np.intp]) -> Any:
    if isinstance(values, dict):
        return {key: part[rows] for key, part in values.items()}
    return None if values is None else values[rows]
