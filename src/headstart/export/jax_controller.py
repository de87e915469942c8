"""Running a guarded policy in JAX: the reference for exports, and the backend of online planning."""

from functools import partial
from typing import Any, final

import jax
import numpy as np
from numpy.typing import NDArray

from headstart.policies.guards import GuardedPolicy
from headstart.runtime.buffered_controller import BufferedController, PolicySignature

# The policy is an argument, so that one compilation serves every run with the same shapes.
compute_batch_outputs = jax.jit(jax.vmap(GuardedPolicy.compute_outputs, (None, 0)))
record_applied_actions = jax.jit(jax.vmap(GuardedPolicy.record_applied_action, (None, 0, 0)))


def get_signature(policy: GuardedPolicy) -> PolicySignature:
    return PolicySignature(
        policy.observation_space,
        policy.action_space,
        np.asarray(policy.fallback_action),
        policy.state_size,
        policy.is_rate_limited,
    )


@final
class JaxController(BufferedController):
    """A controller for a policy that has no exportable graph, such as one that plans each action."""

    def __init__(self, policy: GuardedPolicy) -> None:
        self._policy = jax.device_put(policy)
        self._example_inputs = policy.create_example_inputs()
        super().__init__(get_signature(policy), partial(record_applied_actions, self._policy))

    def _allocate_buffers(self, row_count: int) -> dict[str, NDArray[Any]]:
        def allocate_rows(example: Any) -> NDArray[Any]:
            return np.zeros((row_count, *example.shape), example.dtype)

        space = self.signature.action_space
        self._inputs = {name: allocate_rows(example) for name, example in self._example_inputs.items()}
        self._outputs = {
            "action": np.zeros((row_count, *space.shape), space.dtype),
            "ok": np.zeros(row_count, bool),
        }
        if self.signature.state_size:
            self._outputs["next_state"] = allocate_rows(self._example_inputs["state"])
        return self._inputs | self._outputs

    def _run_step(self) -> None:
        for name, values in compute_batch_outputs(self._policy, self._inputs).items():
            self._outputs[name][...] = np.asarray(values)
