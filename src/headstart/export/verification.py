"""Checking an exported policy against the one that was trained."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from headstart.core.controller import Controller
from headstart.core.errors import HeadstartError
from headstart.core.spaces import ActionKind, ActionSpace, join_observation, split_observation
from headstart.export.jax_controller import compute_batch_outputs
from headstart.parallel.devices import get_cpu
from headstart.policies.guards import GuardedPolicy

ACTION_TOLERANCE = 1e-4  # as a fraction of each action's range
VERIFIED_STEP_COUNT = 3  # more than one, so that the state is read as well as written


def verify_export(controller: Controller, policy: GuardedPolicy, obs: Any) -> None:
    """Raise `HeadstartError` unless the batched `controller` and `policy` agree on the batch `obs`.

    The last row is replaced by NaN to exercise the guards. Both start each step from the controller's state.
    """
    parts = {
        key: np.array(values) for key, values in split_observation(policy.observation_space, obs).items()
    }
    row_count = len(next(iter(parts.values())))
    for values in parts.values():
        if values.dtype == np.float32:
            values[-1] = np.nan
    examples = policy.create_example_inputs()
    inputs = {name: np.repeat(example[None], row_count, 0) for name, example in examples.items()} | parts
    controller.reset_state()
    for _ in range(VERIFIED_STEP_COUNT):
        action = controller.select_action(join_observation(policy.observation_space, parts))
        with jax.default_device(get_cpu()):  # GPU products are less precise
            expected = jax.device_get(compute_batch_outputs(policy, inputs))
        is_close = _are_actions_close(action, expected["action"], policy.action_space)
        if not is_close or (controller.ok != expected["ok"]).any():
            raise HeadstartError(
                "The export disagrees with the trained policy, so it was not written. Their actions "
                f"differ by up to {abs(action - expected['action']).max():.3g}, and they accept "
                f"{controller.ok.sum()} and {expected['ok'].sum()} of {row_count} observations."
            )
        if policy.state_size:
            inputs["state"] = controller.state


def _are_actions_close(actual: NDArray[Any], expected: NDArray[Any], space: ActionSpace) -> bool:
    if space.kind is ActionKind.DISCRETE:
        return bool((actual != expected).sum() <= len(expected) // 100)  # rounding decides near ties
    low, high = np.array(space.get_domain_arrays(), float)
    tolerance = ACTION_TOLERANCE * (high - low) + 4 * np.spacing(abs(expected))
    return bool((abs(actual - expected) <= tolerance).all())
