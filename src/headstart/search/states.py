"""Hashing, copying and flattening of user-defined states: tuples, arrays, records or any nesting of them."""

import copy
import dataclasses
from collections.abc import Collection, Hashable, Iterator, Mapping, Set
from typing import Any

import numpy as np

SCALAR_TYPES = frozenset([int, float, bool, str, bytes, complex, type(None)])


def make_hashable(state: Any) -> Hashable:
    """Return a key that is equal for states with equal contents, such as an array and a tuple."""
    # A flat tuple is the common case. Testing it inline saves a call per node.
    if (type(state) is tuple and SCALAR_TYPES.issuperset(map(type, state))) or _is_immutable(state):
        return state
    if isinstance(state, np.ndarray):
        if state.ndim == 1 and state.dtype != object:
            return tuple(state.tolist())
        return make_hashable(state.tolist())
    if isinstance(state, Mapping):
        return frozenset((name, make_hashable(value)) for name, value in state.items())
    container_type = frozenset if isinstance(state, Set) else tuple
    return container_type(map(make_hashable, _get_children(state)))


def copy_state(state: Any) -> Any:
    """Return a deep copy of a mutable state, which user code may overwrite, or an immutable state itself."""
    if _is_immutable(state):
        return state
    return state.copy() if isinstance(state, np.ndarray) else copy.deepcopy(state)


def iterate_leaves(state: Any) -> Iterator[Any]:
    """Yield the scalars of a state, depth first."""
    if isinstance(state, np.ndarray | np.generic):
        yield from state.ravel().tolist()
    elif isinstance(state, tuple) or dataclasses.is_dataclass(state) or not _is_immutable(state):
        for child in _get_children(state):
            yield from iterate_leaves(child)
    else:
        yield state


def get_attributes(instance: Any) -> dict[str, Any]:
    """Return the instance attributes of a user's object, from both `__slots__` and `__dict__`."""
    slot_names = (name for base in type(instance).__mro__ for name in vars(base).get("__slots__", ()))
    slot_values = {
        name: getattr(instance, name) for name in slot_names if name[:2] != "__" and hasattr(instance, name)
    }
    return slot_values | getattr(instance, "__dict__", {})


def _is_immutable(state: Any) -> bool:
    """Return whether `state` and everything in it hash by content."""
    state_type: Any = type(state)
    if state_type in SCALAR_TYPES or (state_type is tuple and SCALAR_TYPES.issuperset(map(type, state))):
        return True
    if state_type.__hash__ is None:
        return False
    if isinstance(state, tuple | frozenset) or dataclasses.is_dataclass(state):
        return state_type.__hash__ is not object.__hash__ and all(map(_is_immutable, _get_children(state)))
    return state_type.__hash__ is not object.__hash__ or not get_attributes(state)


def _get_children(state: Any) -> list[Any]:
    """Return the items of a collection, or the values of a mapping or record sorted by name."""
    if isinstance(state, Collection) and not isinstance(state, Mapping):
        return list(state)
    values_by_name = state if isinstance(state, Mapping) else get_attributes(state)
    return [values_by_name[name] for name in sorted(values_by_name, key=str)]
