"""Finding the CPU and the GPU, and the device that JAX places new arrays and programs on."""

from collections.abc import Callable
from typing import Any

import jax

type Device = Any  # `jax.Device` has no type stub


def get_cpu() -> Device:
    return jax.local_devices(backend="cpu")[0]


def find_gpu() -> Device | None:
    """Return this process's first GPU, if JAX has one. This initializes JAX's backends."""
    device = jax.local_devices()[0]
    return device if device.platform == "gpu" else None


def get_default_device() -> Device:
    """Return this thread's default device. Unlike `jax.default_backend`, it follows `jax.default_device`."""
    device = jax.config.values["jax_default_device"]
    return jax.local_devices(backend=device)[0] if device is None or isinstance(device, str) else device


def is_cpu_default() -> bool:
    """Whether a function that is being traced will be compiled for the CPU."""
    return get_default_device().platform == "cpu"


def bind_device[**P, Result](function: Callable[P, Result], device: Device) -> Callable[P, Result]:
    """Return `function` with `device` as its default. Threads don't inherit `jax.default_device`."""

    def call_on_device(*arguments: P.args, **keywords: P.kwargs) -> Result:
        with jax.default_device(device):
            return function(*arguments, **keywords)

    return call_on_device


def disable_gpus() -> None:
    """Keep this process from initializing any GPU. It has no effect once JAX has computed anything."""
    jax.config.update("jax_platforms", "cpu")
