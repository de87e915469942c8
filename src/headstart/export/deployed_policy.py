"""The public policy object, which `hs.load` and `run.policy` return."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any, Self, final

import jax
import numpy as np
from numpy.typing import NDArray

from headstart.core.controller import Controller
from headstart.export.jax_controller import get_signature, record_applied_actions
from headstart.export.onnx_exporter import convert_to_onnx
from headstart.policies.guards import GuardedPolicy
from headstart.runtime.external_inputs import ExternalInputController, ExternalInputs
from headstart.runtime.onnx_controller import OnnxController


@final
class DeployedPolicy:
    """A guarded policy that keeps its state between calls. Use one instance per control loop.

    It is a facade over `controller`, which by default runs the same graph as `policy.onnx`.
    """

    def __init__(self, guarded_policy: GuardedPolicy, metadata: Mapping[str, Any] | None = None) -> None:
        self.guarded_policy: GuardedPolicy = jax.device_get(guarded_policy)
        self.observation_space = guarded_policy.observation_space
        self.action_space = guarded_policy.action_space
        self.metadata = self.guarded_policy.get_metadata() | dict(metadata or {})
        self.has_external_inputs = self.uses_planner = False
        self._onnx_model = convert_to_onnx(self.guarded_policy, {}).SerializeToString()
        self.controller = self.create_controller()

    def __repr__(self) -> str:
        return f"<policy from {self.metadata['observations']} to {self.metadata['actions']}>"

    @property
    def ok(self) -> Any:
        """Whether the last call's inputs were valid: a bool, or one for each row of a batch."""
        return self.controller.ok

    @property
    def state(self) -> NDArray[np.float32]:
        """A copy of the state after the last call, [..., state_size]. It is empty for a stateless policy."""
        return self.controller.state

    def reset(self, last_action: Any = None) -> None:
        """Start an episode. A rate limit starts from `last_action`, or else from the fallback."""
        self.controller.reset_state(last_action)

    def act(self, obs: Any) -> Any:
        """Return the action for one observation or a batch: a JAX array for JAX arrays, otherwise NumPy.

        Lists and arrays are read by position. Dicts, namedtuples, and pandas or Polars rows are matched
        by name, and a data frame is a batch. A policy with external inputs takes no batches.
        """
        return self.controller.select_action(obs)

    __call__ = act

    def applied(self, action: Any) -> None:
        """Report that the actuators received `action` in place of the last one that `act` returned."""
        self.controller.record_applied_action(action)

    def create_controller(self) -> Controller:
        """Return a new batched controller for the exported graph, which shares no state with this object."""
        record_applied = partial(record_applied_actions, self.guarded_policy)
        return OnnxController(self._onnx_model, get_signature(self.guarded_policy), record_applied)

    def with_external_inputs(self, inputs: ExternalInputs) -> Self:
        """Return a policy that calls the user's functions for its external inputs, if there are any."""
        if inputs.is_empty:
            return self
        controller = ExternalInputController(
            self.controller, inputs, self.observation_space, self.metadata["observes_dict"]
        )
        policy = copy.copy(self)
        policy.controller, policy.has_external_inputs = controller, True
        policy.observation_space = controller.observation_space
        return policy

    def with_planner(self, controller: Controller) -> Self:
        """Return a policy that acts through `controller`, which plans each action."""
        policy = copy.copy(self)
        policy.controller, policy.uses_planner = controller, True
        return policy
