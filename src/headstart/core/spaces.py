"""What observations and actions look like, in the user's units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from headstart.core.errors import InputError
from headstart.core.names import position
from headstart.core.stored import stored

UNBOUNDED = 1e30  # environments write "no bound" as the largest float as often as infinity


@stored
@dataclass(frozen=True, init=False)
class Box:
    """Numbers, each with a name and a range of its own."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    names: tuple[str, ...]
    shape: tuple[int, ...]
    dtype = "float32"

    def __init__(self, low: ArrayLike, high: ArrayLike, names: Sequence[str] | str = "x") -> None:
        """`names` is a name for each number, or a prefix to number them from."""
        lows, highs = np.broadcast_arrays(np.atleast_1d(low).astype(float), np.asarray(high, float))
        if isinstance(names, str):
            names = [f"{names}_{i}" for i in range(lows.size)]
        if len(names) != lows.size:
            raise InputError(f"There are {len(names)} names for {lows.size} numbers. Give one each.")
        vars(self).update(
            low=tuple(lows.ravel().tolist()),
            high=tuple(highs.ravel().tolist()),
            names=tuple(names),
            shape=lows.shape,
        )

    @property
    def size(self) -> int:
        return len(self.names)

    def limits(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The bounds in float32, rounded inwards so that nothing between them lies outside."""
        low, high = np.array(self.low, np.float32), np.array(self.high, np.float32)
        low = np.where(low < np.array(self.low), np.nextafter(low, high), low)
        return low, np.where(high > np.array(self.high), np.nextafter(high, low), high)

    def require_bounded(self) -> None:
        for name, low, high in zip(self.names, self.low, self.high, strict=True):
            if not -UNBOUNDED < low <= high < UNBOUNDED:
                raise InputError(
                    f"The command {name!r} has the bounds {low:g}:{high:g}, but an actuator's range "
                    f"is finite. State it with --bounds {name}=LO:HI."
                )

    def with_bounds(self, bounds: Mapping[str, tuple[float, float]]) -> Box:
        """With these ranges in place of its own, for commands given by name or index."""
        ranges = list(zip(self.low, self.high, strict=True))
        for name, ends in bounds.items():
            ranges[position(name, self.names, "--bounds")] = ends
        return Box(np.array(ranges)[:, 0], np.array(ranges)[:, 1], self.names)

    def encode(self, action: Any) -> Any:
        """From the user's units to [-1, 1], where the learners work."""
        middle, reach = self._middle_and_reach()
        return (action - middle) / np.where(reach > 0, reach, 1)

    def decode(self, action: Any) -> Any:
        """From [-1, 1] to the user's units, always within the bounds."""
        middle, reach = self._middle_and_reach()
        return (action * reach + middle).clip(*self.limits())

    def vector(self, encoded: Any) -> Any:
        """An encoded action as a network takes it."""
        return encoded

    def neutral(self) -> NDArray[np.float32]:
        """The allowed command nearest to zero."""
        return np.zeros(self.size, np.float32).clip(*self.limits())

    def _middle_and_reach(self) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        low, high = self.limits()
        return (high + low) / 2, (high - low) / 2


@stored
@dataclass(frozen=True, init=False)
class Choice:
    """One of several options, known by the environment's own ids."""

    ids: tuple[int, ...]
    names: tuple[str]
    shape = ()
    dtype = "int64"

    def __init__(self, ids: int | ArrayLike, name: str = "action") -> None:
        """`ids` lists them, or counts them from 0."""
        listed = np.arange(ids) if isinstance(ids, int | np.integer) else np.unique(ids)
        if not listed.size or (listed % 1 != 0).any() or np.abs(listed).max() >= 2**31:
            raise InputError(f"The choices of {name!r} must be whole numbers below 2^31, such as 0, 1, 2.")
        vars(self).update(ids=tuple(int(i) for i in listed), names=(name,))

    @property
    def size(self) -> int:
        return len(self.ids)

    def encode(self, action: Any) -> Any:
        """From ids to indices, where the learners work."""
        return (action[..., None] > np.array(self.ids, np.int32)).sum(-1, dtype=np.int32)

    def decode(self, index: Any) -> Any:
        """From indices to ids."""
        chosen = index[..., None] == np.arange(self.size, dtype=np.int32)
        return (chosen * np.array(self.ids, np.int32)).sum(-1)

    def vector(self, index: Any) -> Any:
        """An encoded action as a network takes it: one-hot."""
        return (index[..., None] == np.arange(self.size, dtype=np.int32)).astype(np.float32)

    def neutral(self) -> NDArray[np.int32]:
        """The id nearest to zero."""
        return np.array(min(self.ids, key=abs), np.int32)


@stored
@dataclass(frozen=True)
class Image:
    """Pixels. Height is axis `height_axis`, width is the next, and every other axis holds channels."""

    shape: tuple[int, ...]
    height_axis: int = 0
    dtype: str = "uint8"

    def __post_init__(self) -> None:
        vars(self).update(shape=tuple(int(n) for n in self.shape), dtype=np.dtype(self.dtype).name)
        if not 0 <= self.height_axis < len(self.shape) - 1:
            raise InputError(
                f"An image of shape {self.shape} can't have its height on axis {self.height_axis}."
            )

    @property
    def plane(self) -> tuple[int, ...]:
        return self.shape[self.height_axis : self.height_axis + 2]

    @property
    def channels(self) -> int:
        return math.prod(self.shape) // math.prod(self.plane)


Part: TypeAlias = Box | Choice | Image


@stored
@dataclass(frozen=True, init=False)
class Dict:
    """Named parts of one observation. They are always taken in the order of their keys."""

    parts: tuple[tuple[str, Part], ...]

    def __init__(self, parts: Mapping[str, Part]) -> None:
        vars(self).update(parts=tuple(sorted(parts.items())))


Space: TypeAlias = Part | Dict
ActionSpace: TypeAlias = Box | Choice


def parts(space: Space) -> dict[str, Part]:
    """The parts of an observation space by key. One that isn't a `Dict` has the single key "obs"."""
    return dict(space.parts) if isinstance(space, Dict) else {"obs": space}


def with_parts(space: Space, new: Mapping[str, Part]) -> Space:
    """The inverse of `parts`."""
    return Dict(new) if isinstance(space, Dict) else new["obs"]


def split(space: Space, obs: Any) -> dict[str, Any]:
    """An observation's values, under the keys of `parts`."""
    return {key: obs[key] for key, _ in space.parts} if isinstance(space, Dict) else {"obs": obs}


def join(space: Space, values: Mapping[str, Any]) -> Any:
    """The inverse of `split`."""
    return dict(values) if isinstance(space, Dict) else values["obs"]


def is_numeric(space: Space) -> bool:
    """Whether it holds only boxes, and so fits in one row of numbers."""
    return all(isinstance(part, Box) for part in parts(space).values())


def to_row(space: Space, obs: Any, xp: Any = np) -> Any:
    """A numeric observation's readings along one last axis, in the order of `reading_names`."""
    values = zip(parts(space).values(), split(space, obs).values(), strict=True)
    return xp.concatenate([x.reshape(*x.shape[: x.ndim - len(part.shape)], -1) for part, x in values], -1)


def from_row(space: Space, row: Any) -> Any:
    """The inverse of `to_row`."""
    shapes = {key: part.shape for key, part in parts(space).items()}
    pieces = np.split(row, np.cumsum([math.prod(shape) for shape in shapes.values()])[:-1], -1)
    return join(
        space, {key: x.reshape(*x.shape[:-1], *shapes[key]) for key, x in zip(shapes, pieces, strict=True)}
    )


def reading_names(space: Space) -> list[str]:
    """A name for each number, choice and image of an observation."""
    return [
        name
        for key, part in parts(space).items()
        for name in ((key,) if isinstance(part, Image) else part.names)
    ]
