"""Checking a user's arrays, and reading spaces off them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.names import listing
from headstart.core.spaces import UNBOUNDED, ActionSpace, Box, Choice, Dict, Image, Part, Space, parts, split

SMALLEST_IMAGE_SIDE = 8


def numbers(name: str, values: Any) -> NDArray[Any]:
    """An array of at least one row, whose values are all finite."""
    try:
        array = np.asarray(values)
        array = array if array.dtype.kind in "biuf" else array.astype(float)
    except TypeError, ValueError:
        raise InputError(f"{name} is not an array of numbers with rows of one length.") from None
    if not array.ndim or not array.size:
        raise InputError(f"{name} is empty. A log needs one row for each transition.")
    if array.dtype.kind == "f" and not -UNBOUNDED < float(array.min()) <= float(array.max()) < UNBOUNDED:
        row, *place = np.argwhere(~(np.abs(array.astype(float)) < UNBOUNDED))[0].tolist()
        where = f"row {row}" + (f", column {', '.join(map(str, place))}" if place else "")
        value = str(array[row, *place]).replace("nan", "NaN")
        raise InputError(
            f"{name} holds {value} at {where}. Drop that step and mark the one before as truncated."
        )
    return array


def column(name: str, values: Any) -> NDArray[np.float32]:
    array = numbers(name, values)
    if array.size != len(array):
        raise InputError(f"{name} has the shape {array.shape}, but should hold one number per transition.")
    return array.reshape(-1).astype(np.float32)


def flags(name: str, values: NDArray[np.float32] | None, count: int) -> NDArray[np.bool_]:
    if values is None:
        return np.zeros(count, bool)
    for row in np.flatnonzero((values != 0) & (values != 1)):
        raise InputError(f"{name} holds {values[row]:g} at row {row}, but a flag is 0 or 1.")
    return values > 0


def rows(name: str, values: Any, space: Part) -> NDArray[Any]:
    """`values` with the shape and type of `space`."""
    array = numbers(name, values)
    if [n for n in array.shape[1:] if n != 1] != [n for n in space.shape if n != 1]:
        raise InputError(
            f"The rows of {name} have the shape {array.shape[1:]}, but should have {space.shape}."
        )
    array = array.reshape(len(array), *space.shape)
    if isinstance(space, Choice):
        for row in np.flatnonzero(~np.isin(array, space.ids)):
            raise InputError(
                f"{name} holds {array[row]:g} at row {row}, but the choices are {listing(space.ids)}."
            )
    return array.astype(space.dtype, copy=False)


def label(name: str, key: str, space: Space) -> str:
    return f"{name}[{key!r}]" if isinstance(space, Dict) else name


def observations(name: str, values: Any, space: Space) -> dict[str, NDArray[Any]]:
    if isinstance(space, Dict) and not (isinstance(values, Mapping) and set(values) == set(parts(space))):
        raise InputError(f"{name} should be a dict with the keys {listing(list(parts(space)))}.")
    given = split(space, values)
    return {key: rows(label(name, key, space), given[key], kind) for key, kind in parts(space).items()}


def common_length(columns: Mapping[str, NDArray[Any]]) -> int:
    if len({len(values) for values in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(values)}" for name, values in columns.items())
        raise InputError(f"The arrays are misaligned: {lengths} rows. Each needs one row per transition.")
    return len(next(iter(columns.values())))


def observation_space(values: Any) -> Space:
    if isinstance(values, Mapping):
        return Dict({key: part(key, member) for key, member in values.items()})
    return part("obs", values)


def action_space(values: Any, discrete: bool | None) -> ActionSpace:
    array = numbers("action", values)
    if array.ndim == 1 and array.dtype.kind != "f" if discrete is None else discrete:
        if array.size != len(array):
            raise InputError(f"Choices are one id per step, but the actions have the shape {array.shape}.")
        return Choice(array * 1)
    array = array.reshape(len(array), -1).astype(np.float32)
    return Box(array.min(0), array.max(0), "action")


def part(name: str, values: Any) -> Part:
    """An image where two neighbouring axes are long enough to be its plane, or else a box."""
    array = numbers(name, values)
    shape = array.shape[1:] or (1,)
    sides = np.minimum(shape[:-1], shape[1:])
    if sides.size and sides.max() >= SMALLEST_IMAGE_SIDE:
        return Image(shape, int(sides.argmax()), "uint8" if array.dtype == np.uint8 else "float32")
    return Box(np.full(shape, -np.inf), np.inf, name)
