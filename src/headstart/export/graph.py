"""Tracing a JAX function to a backend-neutral graph, so that no forward pass is written twice.

The function is traced on one unbatched example. Nested calls are inlined, and every value that doesn't
depend on an input is folded into a constant.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Jaxpr, JaxprEqn, Literal

from headstart.parallel.devices import get_cpu
from headstart.policies.guards import GuardedPolicy


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value that depends on the inputs. It is compared by identity, and `shape` has no batch axis."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


type Operand = Tensor | np.ndarray


class Operation(NamedTuple):
    """One JAX primitive, with its parameters as JAX defines them. At least one input is a `Tensor`."""

    primitive: str
    inputs: tuple[Operand, ...]
    parameters: Mapping[str, Any]
    outputs: tuple[Tensor, ...]


class ComputationGraph(NamedTuple):
    inputs: dict[str, Tensor]
    operations: list[Operation]  # in topological order
    outputs: dict[str, Operand]


def trace_policy(policy: GuardedPolicy) -> ComputationGraph:
    """Return the graph of one step of `policy`."""
    with jax.default_device(get_cpu()):
        return trace_function(policy.compute_outputs, policy.create_example_inputs())


def trace_function(
    function: Callable[..., Mapping[str, Any]], example_inputs: Mapping[str, Any]
) -> ComputationGraph:
    """Return the graph of `function`, which maps a dict like `example_inputs` to a dict of arrays."""
    inputs = {
        name: Tensor(example.shape, np.dtype(jax.dtypes.canonicalize_dtype(example.dtype)))
        for name, example in example_inputs.items()
    }
    abstract_inputs = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in inputs.items()}
    traced, abstract_outputs = jax.make_jaxpr(function, return_shape=True)(abstract_inputs)
    operations: list[Operation] = []
    # JAX flattens a dict in the sorted order of its keys.
    values = _trace_jaxpr(traced.jaxpr, traced.consts, [inputs[name] for name in sorted(inputs)], operations)
    outputs = dict(zip(sorted(abstract_outputs), values, strict=True))
    # The documented order of the outputs ends with the state.
    output_names = sorted(outputs, key=lambda name: name == "next_state")
    return ComputationGraph(inputs, operations, {name: outputs[name] for name in output_names})


def _trace_jaxpr(
    jaxpr: Jaxpr, constants: Sequence[Any], arguments: Sequence[Operand], operations: list[Operation]
) -> list[Operand]:
    """Append the operations of `jaxpr` to `operations`, and return its outputs."""
    variables = [*jaxpr.constvars, *jaxpr.invars]
    values: dict[Any, Operand] = dict(zip(variables, [*map(np.asarray, constants), *arguments], strict=True))

    def get_operand(atom: Any) -> Operand:
        dtype = atom.aval.dtype
        return np.asarray(atom.val, dtype) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        outputs = _trace_equation(equation, list(map(get_operand, equation.invars)), operations)
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(get_operand, jaxpr.outvars))


def _trace_equation(
    equation: JaxprEqn, inputs: list[Operand], operations: list[Operation]
) -> Sequence[Operand]:
    abstract_outputs: list[Any] = [variable.aval for variable in equation.outvars]
    if all(math.prod(output.shape) == 0 for output in abstract_outputs):
        return [np.zeros(output.shape, output.dtype) for output in abstract_outputs]
    if equation.primitive.name in ("jit", "custom_jvp_call"):
        callee = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
        return _trace_jaxpr(callee.jaxpr, callee.consts, inputs, operations)
    if not any(isinstance(operand, Tensor) for operand in inputs):
        return list(map(np.asarray, jax.tree.leaves(equation.primitive.bind(*inputs, **equation.params))))
    outputs = tuple(Tensor(output.shape, np.dtype(output.dtype)) for output in abstract_outputs)
    operations.append(Operation(equation.primitive.name, tuple(inputs), equation.params, outputs))
    return [output if math.prod(output.shape) else np.zeros(output.shape, output.dtype) for output in outputs]
