"""The inputs of a planning run: a model, the callbacks of the real system, and a start."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from headstart.core.errors import InputError
from headstart.core.initial_condition import Start
from headstart.training.planning.config import DEFAULT_MAX_STEPS

if TYPE_CHECKING:
    from headstart.envs.planning.base import PlanningEnvironment

type ResetFunction = Callable[[int | None], Any]


@dataclass(frozen=True)
class SystemCallbacks:
    """The interface to the real system.

    Attributes:
        execute: Applies an action, and returns the new state.
        reset: Takes a seed, or None to repeat the current task, and returns a state or a `Start`.
        real_cost: Maps (state, action, next_state) to the cost of a real step.
        set_state: Puts a simulated system into a state, to resume within an episode.
        is_episode_over: Whether the system has terminated or truncated the episode.
        is_terminated: Whether it has terminated the episode, as after a fall.
    """

    execute: Callable[[Any], Any]
    reset: ResetFunction | None = None
    real_cost: Callable[[Any, Any, Any], float] | None = None
    set_state: Callable[[Any], None] | None = None
    is_episode_over: Callable[[], bool] | None = None
    is_terminated: Callable[[], bool] | None = None


@dataclass(frozen=True)
class PlanningProblem:
    """A model, a real system, and the state that the system is in.

    Attributes:
        source_options: The `env`, `model` and `env_option` from which a command can recreate the problem.
        render_frame: Maps a state to an RGB array. Default: the model's `render`.
        environment: The built-in task, if the system is one.
        default_max_steps: The step limit of an episode, unless `max_steps` is given.
    """

    model: Any
    system: SystemCallbacks
    start: Start
    source_options: Mapping[str, Any] = field(default_factory=dict)
    render_frame: Callable[[Any], Any] | None = None
    environment: PlanningEnvironment | None = None
    default_max_steps: int = DEFAULT_MAX_STEPS


def convert_to_start(value: Any, source: str) -> Start:
    """Wrap a bare state in a `Start`. `source` names the origin of `value` in the error."""
    if value is None:
        raise InputError(f"{source} gave None; expected the system's state.")
    return value if isinstance(value, Start) else Start(value)


def adapt_reset(reset: Callable[..., Any], default_seed: int) -> ResetFunction:
    """Adapt the user's `reset`, whose `seed` parameter may be absent, optional or required."""
    parameter = inspect.signature(reset).parameters.get("seed")

    def call_reset(seed: int | None) -> Any:
        if parameter is None or (seed is None and parameter.default is not parameter.empty):
            return reset()
        seed = default_seed if seed is None else seed
        return reset(seed) if parameter.kind is parameter.POSITIONAL_ONLY else reset(seed=seed)

    return call_reset
