"""The algorithm's state and replay buffer on the device, and the pure steps of compiled programs."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import jaxpr_as_fun
from numpy.typing import NDArray

from headstart.algorithms.online.base import ExplorationCounters, OnlineAlgorithm
from headstart.core.updates import TD_ERRORS
from headstart.parallel.devices import bind_device, get_default_device, is_cpu_default
from headstart.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from headstart.replay.buffer import ReplayBuffer
from headstart.training.compilation_cache import enable_compilation_cache
from headstart.training.compiled_phase import apply_update, wrap_key_data
from headstart.training.device_selection import Workload
from headstart.training.online.task import OnlineTask, RandomStream

MAX_METRIC_COUNT = 16
# Action selection draws few numbers, for which Threefry's loops would take most of its time.
ACTION_PRNG = "philox4x32"


class DeviceState(NamedTuple):
    """`CompiledLearner` relies on `algorithm_state` being first and `metric_sums` last."""

    algorithm_state: Any
    key_data: Any  # by `RandomStream`. As constants they would force a compilation for each seed
    buffer: ReplayBuffer
    compiled_episodes: Any  # the state of an environment that is compiled with the learner, or None
    metric_sums: Any  # since the last `collect_metrics`: the update count, then each metric's sum


class ActionBatch(NamedTuple):
    """One row per environment."""

    policy_states: Any  # after this step; empty unless the policy is recurrent
    actions: Any  # in the user's units, after the guards
    ok: Any  # false where the action is the fallback


class CompiledLearner:
    """Keeps a `DeviceState` as a flat list, which is fast to pass, and donates it to each program."""

    def __init__(
        self,
        algorithm: OnlineAlgorithm[Any],
        task: OnlineTask,
        algorithm_state: Any,
        buffer: ReplayBuffer,
        compiled_episodes: Any = None,
    ) -> None:
        enable_compilation_cache()
        disable_async_dispatch()
        self.algorithm, self.task = algorithm, task
        key_data = np.stack([task.get_key_data(stream) for stream in RandomStream])
        state = DeviceState(algorithm_state, key_data, buffer, compiled_episodes, _create_metric_sums())
        leaves, self._structure = jax.tree.flatten(state)
        self._leaves = [jax.device_put(leaf, may_alias=False) for leaf in leaves]
        self._algorithm_structure = jax.tree.structure(algorithm_state)
        self._algorithm_leaf_count = len(jax.tree.leaves(algorithm_state))
        self._metric_names: list[str] = []
        self.is_state_invalid = False  # whether a program failed after the state was donated to it
        self._compiler = ThreadPoolExecutor(1)  # compiles on a spare core while the first steps are taken

    @property
    def state(self) -> DeviceState:
        """Its arrays are valid until the next program runs."""
        return jax.tree.unflatten(self._structure, self._leaves)

    def copy_algorithm_state(self) -> Any:
        """Return a copy on the host."""
        leaves = [np.array(leaf) for leaf in self._leaves[: self._algorithm_leaf_count]]
        return jax.tree.unflatten(self._algorithm_structure, leaves)

    def set_algorithm_state(self, algorithm_state: Any) -> None:
        """Replace the algorithm's state. Each leaf is cast to the dtype of the one that it replaces."""
        pairs = zip(jax.tree.leaves(algorithm_state), self._leaves, strict=False)
        leaves = [jax.device_put(np.array(new, old.dtype)) for new, old in pairs]
        self._leaves[: self._algorithm_leaf_count] = leaves

    def collect_metrics(self) -> dict[str, float]:
        """Return the mean of each metric since the last call, or nothing if there was no update."""
        update_count, *sums = np.asarray(self._leaves[-1]).tolist()
        self._leaves[-1] = jax.device_put(_create_metric_sums())
        if not update_count:
            return {}
        return {name: total / update_count for name, total in zip(self._metric_names, sums, strict=False)}

    def wait_until_idle(self) -> None:
        """Block until every compilation and computation has finished."""
        self._compiler.submit(jax.block_until_ready, self._leaves).result()

    def compile_program(
        self,
        function: Callable[..., tuple[DeviceState, Any]],
        *example_arguments: Any,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> Callable[..., Any]:
        """Compile `function(state, *arguments) -> (state, result)` in the background.

        The returned function takes the arguments, updates the learner's state and returns the result.
        """

        def run_on_leaves(leaves: list[Array], *arguments: Any) -> tuple[list[Array], Any]:
            state, result = function(jax.tree.unflatten(self._structure, leaves), *arguments)
            return jax.tree.leaves(state), result

        compilation = self._compiler.submit(
            bind_device(process_group.compile_function, get_default_device()),
            run_on_leaves,
            [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in self._leaves],
            *example_arguments,
            donate_argnums=0,
            compiler_options=_get_compiler_options(),
        )

        def run_program(*arguments: Any) -> Any:
            compiled = compilation.result()
            self.is_state_invalid = True
            self._leaves, result = compiled(self._leaves, *arguments)
            self.is_state_invalid = False
            return result

        return run_program

    def compile_action_selection(self, *example_arguments: Any) -> Callable[..., ActionBatch]:
        """Compile `select_actions` as a function of (policy states, observations, counters), on the host.

        The counters are one array: the update count, the decision count, then each episode's index.
        """
        action_shape = self.task.action_space.shape
        first_action_column = -1 - math.prod(action_shape)

        def select_packed_actions(
            leaves: list[Array], policy_states: Array | None, obs: dict[str, Array], counters: Array
        ) -> Array:
            state = jax.tree.unflatten(self._structure, leaves)
            exploration = ExplorationCounters(counters[1], counters[2:], counters[0])
            batch = self.select_actions(state, policy_states, obs, exploration)
            return jnp.column_stack(jax.tree.leaves(batch))  # one array takes one transfer

        # Each argument costs time at every step, so only the few leaves that the function reads are passed.
        traced = jax.make_jaxpr(select_packed_actions)(self._leaves, *example_arguments)
        leaf_count = len(self._leaves)
        read_ids = {id(variable) for equation in traced.eqns for variable in equation.invars}
        used_indices = [index for index in range(leaf_count) if id(traced.jaxpr.invars[index]) in read_ids]

        @jax.jit
        def run_on_used_leaves(used_leaves: list[Array], *arguments: Any) -> Array:
            leaves = dict(zip(used_indices, used_leaves, strict=True))
            return jaxpr_as_fun(traced)(*map(leaves.get, range(leaf_count)), *jax.tree.leaves(arguments))[0]

        def select_host_actions(*arguments: Any) -> ActionBatch:
            used_leaves = [self._leaves[index] for index in used_indices]
            columns = np.asarray(run_on_used_leaves(used_leaves, *arguments))
            actions = columns[:, first_action_column:-1].reshape(-1, *action_shape)
            return ActionBatch(columns[:, :first_action_column], actions, columns[:, -1])

        return select_host_actions

    def select_actions(
        self, state: DeviceState, policy_states: Any, obs: dict[str, Array], counters: ExplorationCounters
    ) -> ActionBatch:
        """Return guarded exploratory actions for a batch of augmented observations. It is pure."""
        algorithm = self.algorithm
        key = jax.random.wrap_key_data(state.key_data[RandomStream.ACTIONS], impl=ACTION_PRNG)
        next_policy_states, actions = algorithm.select_actions(
            state.algorithm_state, policy_states, obs, counters, jax.random.fold_in(key, counters.step_count)
        )
        actions, ok = self.task.filter_actions(actions, obs)
        if algorithm.capabilities.has_recurrent_policy:  # as `GuardedPolicy` does after deployment
            policy = algorithm.build_policy(state.algorithm_state)
            policy_states = jnp.where(ok[:, None], next_policy_states, policy_states)
            policy_states = policy.record_applied_action(policy_states, actions)
        return ActionBatch(policy_states, actions, ok)

    def apply_updates(self, state: DeviceState, first_update: Array, update_count: Array) -> DeviceState:
        """Return the state after `update_count` updates, from the index `first_update`. It is pure."""
        (phase,) = self.algorithm.get_phases()

        def run_update(update_index: Array, state: DeviceState) -> DeviceState:
            sampler = self.algorithm.create_sampler(state.buffer, state.algorithm_state, update_index)
            key = wrap_key_data(state.key_data[RandomStream.UPDATES])
            algorithm_state, metrics, batch = apply_update(
                phase, state.algorithm_state, sampler, key, update_index, has_local_replay=True
            )
            buffer = state.buffer.update_priorities(batch, metrics.pop(TD_ERRORS, None))
            self._metric_names = list(metrics)
            padding = [0] * (MAX_METRIC_COUNT - len(metrics))
            metric_sums = state.metric_sums + jnp.array([1, *metrics.values(), *padding], jnp.float32)
            return state._replace(algorithm_state=algorithm_state, buffer=buffer, metric_sums=metric_sums)

        return jax.lax.fori_loop(first_update, first_update + update_count, run_update, state)


def disable_async_dispatch() -> None:
    """Each result is needed at once, so a dispatch thread only adds latency. JAX reads this at startup."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def iterate_workloads(
    algorithm: OnlineAlgorithm[Any], update_count: int, algorithm_state: Any, buffer: ReplayBuffer
) -> Iterator[Workload]:
    """Trace an update on demand."""

    def update_state(state: Any, buffer: ReplayBuffer, key_data: Array) -> Any:
        (phase,), index = algorithm.get_phases(), jnp.int32(0)
        sampler = algorithm.create_sampler(buffer, state, index)
        return apply_update(phase, state, sampler, wrap_key_data(key_data), index, has_local_replay=True)[0]

    yield Workload.from_update(update_count, update_state, algorithm_state, buffer, np.zeros(2, np.uint32))


def _get_compiler_options() -> dict[str, Any]:
    """On a CPU these save a fifth of the compile time, which dominates a short run, at no run-time cost."""
    if not is_cpu_default():
        return {}
    return {"xla_backend_optimization_level": 1, "xla_cpu_parallel_codegen_split_count": 2}


def _create_metric_sums() -> NDArray[np.float32]:
    return np.zeros(1 + MAX_METRIC_COUNT, np.float32)
