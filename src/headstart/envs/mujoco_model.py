"""A planning model of any MuJoCo scene."""

import math
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headstart.core.errors import InputError
from headstart.core.extras import describe_missing_extra

try:
    import mujoco
except ModuleNotFoundError:
    raise InputError(describe_missing_extra("A MuJoCo scene", "mujoco")) from None

type State = NDArray[np.float64]
# Everything that a step depends on, including the solver's warm start.
STATE_SIGNATURE = mujoco.mjtState.mjSTATE_INTEGRATION
INSTABILITY_WARNINGS = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
]
THREAD_COUNT = os.process_cpu_count() or 1
MIN_SUBSTEPS_PER_THREAD = 100  # fewer do not repay the dispatch overhead


class _ThreadBuffers(threading.local):
    """Per-thread MuJoCo objects, allocated on first use."""

    data: Any = None
    renderer: Any = None


class MujocoModel:
    """A planning model whose state is the full simulator state, as one vector.

    A subclass adds `heuristic` and `is_goal`.

    Args:
        scene: An MjModel, MJCF text or the path of an MJCF file.
        actions: The action set. Each is a control vector, unless a subclass overrides `apply`.
        substeps: The number of physics steps for which an action is held.
    """

    def __init__(self, scene: Any, actions: Sequence[Any], substeps: int = 1) -> None:
        if isinstance(scene, str) and scene.lstrip().startswith("<"):
            scene = mujoco.MjModel.from_xml_string(scene)
        elif not isinstance(scene, mujoco.MjModel):
            scene = mujoco.MjModel.from_xml_path(os.fspath(scene))
        self.scene = scene
        self.actions = actions
        self.substeps = substeps
        self._state_size = mujoco.mj_stateSize(scene, STATE_SIGNATURE)
        self._buffers = _ThreadBuffers()
        self._thread_pool = ThreadPoolExecutor(THREAD_COUNT)  # threads start on first use

    def apply(self, data: Any, action: Any) -> None:
        """Write `action` into the MjData `data`."""
        data.ctrl[:] = action

    def cost(self, state: State, action: Any, next_state: State) -> float:
        return 1.0

    def capture(self, data: Any = None) -> State:
        """Return the state of the MjData `data`, or the scene's initial state if `data` is None."""
        state = np.empty(self._state_size)
        data = mujoco.MjData(self.scene) if data is None else data
        mujoco.mj_getState(self.scene, data, state, STATE_SIGNATURE)
        return state

    def view(self, state: State) -> Any:
        """Return an MjData with the positions and sensors of `state`. The next call overwrites it."""
        data = self._restore_data(state)
        mujoco.mj_forward(self.scene, data)
        return data

    def project(self, state: State) -> State:
        """Return the joint positions."""
        return state[1 : 1 + self.scene.nq]

    def with_projection(self, state: State, projection: State) -> State:
        data = self._restore_data(state)
        data.qpos[:] = projection
        mujoco.mj_normalizeQuat(self.scene, data.qpos)
        return self.capture(data)

    def simulate_action(self, state: State, action: Any) -> State:
        data = self._restore_data(state)
        self.apply(data, action)
        mujoco.mj_step(self.scene, data, self.substeps)
        # After an instability MuJoCo resets the scene and continues, which would be a false transition.
        if data.warning.number[INSTABILITY_WARNINGS].any():
            mujoco.mj_resetData(self.scene, data)
            raise FloatingPointError("the simulation became unstable")
        return self.capture(data)

    def step(self, state: State, action: Any) -> tuple[State, float]:
        next_state = self.simulate_action(state, action)
        return next_state, self.cost(state, action, next_state)

    def step_batch(self, states: Sequence[State], actions: Sequence[Any]) -> tuple[list[State], list[float]]:
        """Step on all CPUs. Threads suffice, because MuJoCo releases the GIL."""
        chunk_size = max(
            math.ceil(len(states) / THREAD_COUNT), math.ceil(MIN_SUBSTEPS_PER_THREAD / self.substeps)
        )

        def simulate_chunk(start: int) -> list[State]:
            chunk = slice(start, start + chunk_size)
            return list(map(self.simulate_action, states[chunk], actions[chunk], strict=True))

        other_chunks = self._thread_pool.map(simulate_chunk, range(chunk_size, len(states), chunk_size))
        next_states = simulate_chunk(0) + [state for chunk in other_chunks for state in chunk]
        return next_states, list(map(self.cost, states, actions, next_states, strict=True))

    def render(self, state: State) -> NDArray[np.uint8]:
        """Render `state` from the free camera. Without a display, MUJOCO_GL must name a backend."""
        if self._buffers.renderer is None:
            self._buffers.renderer = mujoco.Renderer(self.scene)
        self._buffers.renderer.update_scene(self.view(state))
        return self._buffers.renderer.render()

    def _restore_data(self, state: State) -> Any:
        if self._buffers.data is None:
            self._buffers.data = mujoco.MjData(self.scene)
        mujoco.mj_setState(self.scene, self._buffers.data, state, STATE_SIGNATURE)
        return self._buffers.data
