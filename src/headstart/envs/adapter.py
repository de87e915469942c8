"""Creating Gymnasium environments, and converting between their spaces and ours."""

import importlib
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from headstart.core.errors import InputError
from headstart.core.extras import describe_missing_extra
from headstart.core.names import format_names
from headstart.core.spaces import (
    ActionSpace,
    Box,
    Choice,
    Dict,
    Image,
    Space,
    Subspace,
    get_subspaces,
    has_images,
    replace_subspaces,
    split_observation,
)
from headstart.data.arrays import infer_subspace

type Env = gymnasium.Env[Any, Any]
type AnyEnv = Env | gymnasium.vector.VectorEnv[Any, Any, Any]

# Patterns of ids that exist only after an import -> (the module, the extra that installs it).
OPTIONAL_ENVIRONMENTS = {
    r"MinAtar/": ("minatar.gym", "atari"),
    r"ALE/|\w+NoFrameskip-v": ("ale_py", "atari"),
    r"gymnasium_robotics:|headstart/SlipperyPush|FrankaKitchen|Adroit|(Point|Ant)Maze_"
    r"|Fetch(Reach|Push|Slide|Pick)|Hand(Reach|Manipulate)": ("gymnasium_robotics", "robotics"),
}


@contextmanager
def open_environment[E: AnyEnv](env: str | E, **options: Any) -> Iterator[Env | E]:
    """Make the id `env` with `options`, and close it afterwards. An instance is the caller's to close."""
    if not isinstance(env, str):
        yield env
        return
    try:
        _register_optional_environments(env)
        environment = gymnasium.make(env, **options)
    except (gymnasium.error.Error, ImportError) as error:
        is_missing = isinstance(error, ModuleNotFoundError | gymnasium.error.DependencyNotInstalled)
        cause = describe_missing_extra("It", extra) if is_missing and (extra := _find_extra(env)) else error
        raise InputError(f"--env: {env!r} can't be created. {cause}") from None
    except TypeError as error:
        if not options:
            raise
        raise InputError(f"--env-option: {error}.") from None
    with environment:
        yield environment


def needs_render_mode(env: str | Env) -> bool:
    """Return whether `env` is an id whose frames are available only with render_mode="rgb_array"."""
    if not isinstance(env, str):
        return False
    with open_environment(env) as environment:
        can_render = "rgb_array" in environment.metadata.get("render_modes", ())
        return can_render and not has_images(get_observation_space(environment))


def get_environment_options(env: str | AnyEnv) -> dict[str, Any]:
    """Return the command options that recreate `env`: its id, or a wrapper's `command_options`, if any."""
    return {"env": env} if isinstance(env, str) else dict(getattr(env, "command_options", {}))


def get_declared_spaces(env: AnyEnv) -> tuple[Any, Any]:
    """Return Gymnasium's observation and action spaces, for one copy of the environment."""
    if isinstance(env, gymnasium.vector.VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


def get_action_space(env: AnyEnv) -> ActionSpace:
    match space := get_declared_spaces(env)[1]:
        case gymnasium.spaces.Box():
            return Box(space.low.ravel(), space.high.ravel(), "action")
        case gymnasium.spaces.Discrete():
            return Choice(space.start + np.arange(space.n))
    raise InputError(f"The environment's actions are {space}. Only Box and Discrete actions are supported.")


def get_observation_space(env: AnyEnv) -> Space:
    """Return the space that a log of `env` would have: shapes and types, without bounds."""

    def convert_subspace(name: str, space: Any) -> Subspace:
        if isinstance(space, gymnasium.spaces.Discrete):
            return Choice(space.start + np.arange(space.n), name)
        if space.shape is None:
            raise InputError(
                f"The environment's observation space contains {space}. Only arrays, "
                "choices and dicts of those are supported."
            )
        return infer_subspace(name, np.zeros((1, *space.shape), space.dtype))

    declared = get_declared_spaces(env)[0]
    if isinstance(declared, gymnasium.spaces.Dict):
        return Dict({key: convert_subspace(key, space) for key, space in declared.items()})
    return convert_subspace("obs", declared)


def get_bounded_observation_space(env: AnyEnv) -> Space:
    """Like `get_observation_space`, but with the declared bounds, and with boolean images kept boolean."""

    def add_bounds(subspace: Subspace, declared: Any) -> Subspace:
        if isinstance(subspace, Box) and isinstance(declared, gymnasium.spaces.Box):
            return Box(declared.low, declared.high, subspace.names)
        is_boolean = declared.dtype == bool
        return replace(subspace, dtype="bool") if isinstance(subspace, Image) and is_boolean else subspace

    space = get_observation_space(env)
    declared = split_observation(space, get_declared_spaces(env)[0])
    subspaces = {key: add_bounds(subspace, declared[key]) for key, subspace in get_subspaces(space).items()}
    return replace_subspaces(space, subspaces)


def validate_spaces_match(
    env: AnyEnv, observation_space: Space, action_space: ActionSpace, subject: str
) -> None:
    """Refuse an environment whose spaces don't fit those of `subject`, such as "the log"."""

    def squeeze_shape(shape: tuple[int, ...]) -> list[int]:
        return [length for length in shape if length != 1]

    actual = {key: subspace.shape for key, subspace in get_subspaces(get_observation_space(env)).items()}
    expected = {key: subspace.shape for key, subspace in get_subspaces(observation_space).items()}
    if any(
        key not in actual or squeeze_shape(actual[key]) != squeeze_shape(expected[key]) for key in expected
    ):
        hint = " Give the --camera options that it was made with." if "frame_age" in expected else ""
        raise InputError(
            f"The environment's observations have the shapes {actual}, but {subject} has {expected}.{hint}"
        )
    match get_action_space(env), action_space:
        case Choice(ids=available_ids), Choice(ids=required_ids):
            if missing_ids := sorted({*required_ids} - {*available_ids}):
                raise InputError(
                    f"The environment has no action {format_names(missing_ids)}, but {subject} does."
                )
        case available, required if (available.kind, available.size) != (required.kind, required.size):
            raise InputError(
                f"The environment's actions are {get_declared_spaces(env)[1]}, but {subject} has the "
                f"{required.kind} actions {format_names(required.names)}."
            )


def conform_action(action: Any, env: Env) -> Any:
    """Return a controller's `action` with the type, shape and bounds that `env` declares."""
    space: Any = env.action_space
    values = np.asarray(action)
    if values.dtype.kind in "biuf" and values.size == math.prod(space.shape) and np.isfinite(values).all():
        if isinstance(space, gymnasium.spaces.Box):
            return cast_action(values.reshape(space.shape).clip(space.low, space.high), space)
        if values.item() % 1 == 0 and 0 <= values.item() - space.start < space.n:
            return cast_action(values.item(), space)
    raise InputError(f"The controller returned {action!r:.80}, which is not an action of {space}.")


def cast_action(action: Any, space: Any) -> Any:
    """Return a copy of a valid action, in the type and shape of the Gymnasium `space`."""
    if isinstance(space, gymnasium.spaces.Discrete):
        return int(action)
    return (action if space.dtype.kind == "f" else action.round()).astype(space.dtype).reshape(space.shape)


def _register_optional_environments(env_id: str) -> None:
    for pattern, (module_name, _) in OPTIONAL_ENVIRONMENTS.items():
        if re.match(pattern, env_id) and env_id not in gymnasium.registry:
            module = importlib.import_module(module_name)
            if module_name == "minatar.gym":
                module.register_envs()


def _find_extra(env_id: str) -> str | None:
    if env_id in gymnasium.registry and "gymnasium.envs.mujoco" in str(
        gymnasium.registry[env_id].entry_point
    ):
        return "mujoco"
    return next(
        (extra for pattern, (_, extra) in OPTIONAL_ENVIRONMENTS.items() if re.match(pattern, env_id)), None
    )
