"""--device: choosing the CPU or the GPU from the size of a run's updates."""

import math
import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from headstart.core.errors import InputError
from headstart.parallel.cpu_affinity import get_available_cpus
from headstart.parallel.devices import Device, find_gpu, get_cpu
from headstart.parallel.process_group import SINGLE_PROCESS, ProcessGroup
from headstart.training.options import DeviceChoice

# The cost model of `auto`. docs/reference/devices.md has the measurements behind it.
CPU_FLOPS_PER_CORE = 50e9
MAX_CORES_PER_LEARNER = 4
GPU_SECONDS_PER_PRODUCT = 8e-6  # with the kernels around it, whose launches dominate a small update
GPU_COMPILE_SECONDS = 10.0  # for each phase, beyond the CPU's


class Workload(NamedTuple):
    """The matrix products of a number of updates."""

    product_count: int
    flop_count: int

    @classmethod
    def from_update(cls, update_count: int, function: Callable[..., Any], *arguments: Any) -> Self:
        """Trace one update, `function(*arguments)`, without compiling it."""
        jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
        return cls(*(update_count * count for count in _count_products(jaxpr)))


def validate_device_choice(choice: DeviceChoice) -> None:
    if choice == "gpu" and find_gpu() is None:
        raise InputError(
            f"--device gpu: expected a GPU, but JAX's platform is {jax.default_backend()}. "
            "For an NVIDIA GPU, install the cuda extra. Otherwise give --device cpu or auto."
        )


def select_device(
    choice: DeviceChoice,
    workloads: Iterable[Workload],
    process_group: ProcessGroup = SINGLE_PROCESS,
    seed_count: int = 1,
) -> Device:
    """Return the device for the updates of a run.

    Args:
        workloads: One for each phase of one seed. Tracing takes time, so only `auto` with a GPU reads them.
        seed_count: The seeds that would be one program on the GPU, and separate processes on the CPU.
    """
    if process_group.is_distributed:  # the group chose its platform when it was joined
        return jax.local_devices()[0]
    if choice == "cpu" or (gpu := find_gpu()) is None:
        return get_cpu()
    if choice == "gpu":
        return gpu
    available_count = len(get_available_cpus())
    core_count = min(available_count, MAX_CORES_PER_LEARNER * seed_count)
    # A worker with a fraction of the machine's cores has to share the GPU with the other workers.
    sharing_count = max((os.cpu_count() or 1) // available_count, 1)
    cpu_seconds = gpu_seconds = 0.0
    for workload in workloads:
        cpu_seconds += seed_count * workload.flop_count / (core_count * CPU_FLOPS_PER_CORE)
        gpu_seconds += sharing_count * workload.product_count * GPU_SECONDS_PER_PRODUCT + GPU_COMPILE_SECONDS
    return gpu if gpu_seconds < cpu_seconds else get_cpu()


def _count_products(jaxpr: Jaxpr) -> Workload:
    """A loop of unknown length counts as one iteration, and a conditional as all its branches."""
    product_count = flop_count = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name == "dot_general":
            (contracted_axes, _), _ = equation.params["dimension_numbers"]
            left: Any = equation.invars[0].aval
            output: Any = equation.outvars[0].aval
            product_count += 1
            flop_count += 2 * output.size * math.prod(left.shape[axis] for axis in contracted_axes)
        iteration_count = equation.params["length"] if equation.primitive.name == "scan" else 1
        for nested in map(_count_products, jaxprs_in_params(equation.params)):
            product_count += iteration_count * nested.product_count
            flop_count += iteration_count * nested.flop_count
    return Workload(product_count, flop_count)
