"""The user's model, with every answer checked and every failure named."""

import inspect
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.search.states import frozen, leaves, own

Outcome = tuple[Any, float]  # the next state, and the cost
Vector = NDArray[np.float64]

MEMBERS = {
    "step": "step(state, action), which gives the next state and the cost",
    "heuristic": "heuristic(state), a guess at the cost that remains",
    "is_goal": "is_goal(state)",
    "features": "features(state), the numbers that a network takes",
    "project": "project(state), the numbers by which states are compared",
    "with_projection": "with_projection(state, z), the state moved to those numbers",
    "with_goal": "with_goal(goal), the same model with another goal",
    "render": "render(state), an RGB image",
}


class Model:
    def __init__(self, given: Any) -> None:
        self._given = given
        self.require("planning", "step", "heuristic", "is_goal")
        self.actions = list(getattr(given, "actions", ()))
        if not self.actions:
            raise InputError("The model's `actions` is empty, or missing. It should list what can be done.")
        self.keyed, self._batched = self.has("key"), self.has("step_batch")
        self.key: Callable[[Any], Hashable] = (
            (lambda state: frozen(self.ask("key", state))) if self.keyed else frozen
        )

    def has(self, *members: str) -> bool:
        return all(callable(getattr(self._given, member, None)) for member in members)

    def prices_any_step(self) -> bool:
        """Whether it has `cost` in our sense. The name is a common one."""
        try:
            inspect.signature(self._given.cost).bind("state", "action", "next state")
        except AttributeError, TypeError, ValueError:
            return False
        return True

    def require(self, purpose: str, *members: str) -> None:
        for member in (member for member in members if not self.has(member)):
            raise InputError(f"The model lacks `{member}`, which {purpose} needs. Give it {MEMBERS[member]}.")

    def ask(self, member: str, about: Any, *others: Any) -> Any:
        try:
            return getattr(self._given, member)(about, *others)
        except Exception as error:
            raise _blamed(member, about, error) from error

    def outcomes(self, states: Sequence[Any]) -> list[list[Outcome]]:
        """Of each action in each state. A cost of infinity forbids the action."""
        if not self._batched:
            return [self._stepped(state) for state in states]
        count, pairs = len(self.actions), [(own(s), action) for s in states for action in self.actions]
        answer = self.ask("step_batch", *map(list, zip(*pairs, strict=True)))
        try:
            flat = [
                (own(after), checked_cost(cost, "The model's step_batch", *pair))
                for pair, after, cost in zip(pairs, *answer, strict=True)
            ]
        except InputError:
            raise
        except TypeError, ValueError:
            raise InputError(
                f"The model's step_batch gave {answer!r:.80}. It should give {len(pairs)} states, "
                "and as many costs."
            ) from None
        return [flat[start : start + count] for start in range(0, len(flat), count)]

    def _stepped(self, state: Any) -> list[Outcome]:
        outcomes, step, changeable = [], self._given.step, own(state) is not state
        for action in self.actions:
            try:
                answer = step(own(state) if changeable else state, action)
            except Exception as error:
                raise _blamed("step", state, error) from error
            try:
                after, cost = answer
            except TypeError, ValueError:
                raise InputError(
                    f"The model's step gave {answer!r:.80}. It should give the next state and the cost."
                ) from None
            if type(cost) is not float or not cost >= 0:
                cost = checked_cost(cost, "The model's step", state, action)
            outcomes.append((own(after) if changeable else after, cost))
        return outcomes

    def cost(self, state: Any, action: Any, after: Any) -> float:
        return checked_cost(self.ask("cost", state, action, after), "The model's cost", state, action)

    def appraise(self, state: Any) -> tuple[bool, float]:
        """Whether it is a goal, and its heuristic."""
        member = "is_goal"
        try:
            if self._given.is_goal(state):
                return True, 0.0
            member = "heuristic"
            guess = self._given.heuristic(state)
        except Exception as error:
            raise _blamed(member, state, error) from error
        return False, checked_cost(guess, "The model's heuristic", state)

    def features(self, state: Any) -> Vector:
        return _vector(self.ask("features", state), "The model's features", state)

    def project(self, state: Any) -> Vector:
        """By default, all the numbers in the state."""
        if self.has("project"):
            return _vector(self.ask("project", state), "The model's project", state)
        numbers = list(leaves(state))
        if not all(isinstance(number, int | float) for number in numbers):
            self.require(f"measuring between states such as {state!r:.60}", "project")
        return _vector(numbers, "A step", state)


def checked_cost(given: Any, source: str, state: Any, *action: Any) -> float:
    try:
        cost = float(given)
    except TypeError, ValueError:
        cost = math.nan
    if cost >= 0:
        return cost
    what = f"a negative cost, {cost:g}," if cost < 0 else f"the cost {given!r:.40}".replace("nan", "NaN")
    raise InputError(
        f"{source} gave {what} at the state {state!r:.80}"
        + "".join(f" for the action {each!r:.40}" for each in action)
        + ". A cost must be a number, and at least 0."
    )


def _vector(given: Any, source: str, state: Any) -> Vector:
    try:
        numbers = np.array(given, np.float64).ravel()
        if math.isfinite(numbers.sum()):
            return numbers
    except TypeError, ValueError:
        pass
    raise InputError(f"{source} gave {given!r:.80} at the state {state!r:.80}. That must be finite numbers.")


def _blamed(member: str, about: Any, error: Exception) -> InputError:
    return InputError(f"The model's {member} raised {error!r:.200} when it was given {about!r:.80}.")
