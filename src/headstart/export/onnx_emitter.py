"""Translating a `ComputationGraph` to ONNX. Every tensor gains a leading batch axis."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from headstart.export.graph import ComputationGraph, Operand, Operation, Tensor

OPSET, IR_VERSION = 18, 8  # ONNX Runtime reads these since 1.14

ELEMENTWISE_OPERATORS = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "neg": "Neg", "abs": "Abs", "sign": "Sign",
    "max": "Max", "min": "Min", "exp": "Exp", "log": "Log", "sqrt": "Sqrt", "tanh": "Tanh",
    "logistic": "Sigmoid", "sin": "Sin", "cos": "Cos", "and": "And", "or": "Or", "not": "Not",
    "eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual",
    "floor": "Floor", "stop_gradient": "Identity", "copy": "Identity",
}  # fmt: skip
REDUCTION_OPERATORS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_min": "ReduceMin"}
BOOLEAN_REDUCTION_OPERATORS = {"reduce_and": "ReduceMin", "reduce_or": "ReduceMax"}

type NodeInput = str | Operand | list[int]  # a node's output name, an operand, or an int64 constant


def emit_model(graph: ComputationGraph) -> onnx.ModelProto:
    """Return `graph` as an ONNX model, whose integer inputs and outputs are int64."""
    emitter = _NodeEmitter(graph)
    for operation in graph.operations:
        emitter.emit_operation(operation)
    for name, operand in graph.outputs.items():
        emitter.emit_output(name, operand)
    inputs = [_describe_tensor(name, tensor) for name, tensor in graph.inputs.items()]
    outputs = [_describe_tensor(name, operand) for name, operand in graph.outputs.items()]
    body = helper.make_graph(emitter.nodes, "policy", inputs, outputs, emitter.constants)
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _describe_tensor(name: str, operand: Operand) -> onnx.ValueInfoProto:
    dtype = np.dtype(np.int64) if operand.dtype == np.int32 else operand.dtype
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(dtype), ["batch", *operand.shape]
    )


class _NodeEmitter:
    """Accumulates ONNX nodes. The `_add_*` methods return the name of their last node's output."""

    def __init__(self, graph: ComputationGraph) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._batch_size_source = next(iter(graph.inputs))
        self._tensor_names = {
            tensor: self._add_cast(name, tensor.dtype) for name, tensor in sorted(graph.inputs.items())
        }

    def emit_operation(self, operation: Operation) -> None:
        if operation.primitive in ("split", "unstack"):
            self._emit_split(operation)
        else:
            self._tensor_names[operation.outputs[0]] = self._add_operation(operation)

    def emit_output(self, name: str, operand: Operand) -> None:
        source = self._add_batch_axis(operand)
        if operand.dtype == np.int32:
            source = self._add_cast(source, np.int64)
        self.nodes.append(helper.make_node("Identity", [source], [name]))

    def _emit_split(self, operation: Operation) -> None:
        axis, start = operation.parameters["axis"], 0
        is_unstack = operation.primitive == "unstack"
        for output in operation.outputs:
            end = start + (1 if is_unstack else output.shape[axis])
            if math.prod(output.shape):
                name = self._add_node("Slice", operation.inputs[0], [start], [end], [axis + 1])
                self._tensor_names[output] = self._add_reshape(name, output.shape) if is_unstack else name
            start = end

    def _add_operation(self, operation: Operation) -> str:
        primitive, inputs, parameters, (output, *_) = operation
        x, rank = inputs[0], len(output.shape)
        axes = [axis + 1 for axis in parameters.get("axes", ())]
        one = np.array(1, np.float32)

        def align_rank(operand: Operand) -> NodeInput:
            """JAX broadcasts a scalar against an array. After a batch axis it needs axes of its own."""
            needs_axes = isinstance(operand, Tensor) and len(operand.shape) < rank
            return self._add_reshape(operand, [1] * rank) if needs_axes else operand

        match primitive:
            case _ if primitive in ELEMENTWISE_OPERATORS:
                return self._add_node(ELEMENTWISE_OPERATORS[primitive], *map(align_rank, inputs))
            case "ne":
                return self._add_node("Not", self._add_node("Equal", *map(align_rank, inputs)))
            case "square" | "integer_pow" | "rsqrt":
                exponent = {"square": 2, "rsqrt": -0.5}.get(primitive) or parameters["y"]
                return self._add_node("Pow", x, np.array(exponent, np.float32))
            case "log1p":
                return self._add_node("Log", self._add_node("Add", x, one))
            case "expm1":
                return self._add_node("Sub", self._add_node("Exp", x), one)
            case "pad" if not any(interior for *_, interior in parameters["padding_config"]):
                before, after, _ = zip(*parameters["padding_config"], strict=True)
                return self._add_node("Pad", x, [0, *before, 0, *after], inputs[1])
            case "is_finite":
                return self._add_node("Less", self._add_node("Abs", x), np.array(np.inf, np.float32))
            case "select_n":
                condition, if_false, if_true = map(align_rank, inputs)
                return self._add_node("Where", condition, if_true, if_false)
            case "convert_element_type":
                return self._add_cast(x, output.dtype)
            case _ if primitive in REDUCTION_OPERATORS:
                return self._add_reduction(REDUCTION_OPERATORS[primitive], x, axes)
            case _ if primitive in BOOLEAN_REDUCTION_OPERATORS:
                operator = BOOLEAN_REDUCTION_OPERATORS[primitive]
                return self._add_cast(self._add_reduction(operator, self._add_cast(x, np.int32), axes), bool)
            case "argmax":
                return self._add_cast(self._add_node("ArgMax", x, axis=axes[0], keepdims=0), output.dtype)
            case "reshape" | "squeeze" if primitive == "squeeze" or not parameters.get("dimensions"):
                return self._add_reshape(x, output.shape)
            case "broadcast_in_dim":
                sizes = dict(zip(parameters["broadcast_dimensions"], x.shape, strict=True))
                reshaped = self._add_reshape(x, [sizes.get(axis, 1) for axis in range(rank)])
                return self._add_node("Expand", reshaped, [1, *output.shape])
            case "transpose":
                permutation = [0, *(axis + 1 for axis in parameters["permutation"])]
                return self._add_node("Transpose", x, perm=permutation)
            case "slice":
                starts, ends = list(parameters["start_indices"]), list(parameters["limit_indices"])
                strides = list(parameters["strides"] or [1] * rank)
                return self._add_node("Slice", x, starts, ends, list(range(1, rank + 1)), strides)
            case "dynamic_slice" if isinstance(x, np.ndarray) and output.shape == (1, *x.shape[1:]):
                return self._add_node("Gather", x, self._add_reshape(inputs[1], [1]))  # a table lookup
            case "concatenate":
                pieces = [self._add_batch_axis(operand) for operand in inputs if math.prod(operand.shape)]
                return self._add_node("Concat", *pieces, axis=parameters["dimension"] + 1)
            case "stack":
                axis = parameters["axis"] + 1
                pieces = [self._add_node("Unsqueeze", self._add_batch_axis(x), [axis]) for x in inputs]
                return self._add_node("Concat", *pieces, axis=axis)
            case "tile":
                return self._add_node("Tile", x, [1, *parameters["reps"]])
            case "dot_general" if _is_dense_layer(inputs, parameters["dimension_numbers"]):
                return self._add_node("MatMul", *inputs)
        raise NotImplementedError(f"The ONNX export has no rule for this use of JAX's {primitive}.")

    def _add_node(self, operator: str, *inputs: NodeInput, **attributes: Any) -> str:
        input_names, output_name = list(map(self._resolve_name, inputs)), f"/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def _resolve_name(self, value: NodeInput) -> str:
        """Return the ONNX name of `value`, which is added as an initializer if it is a constant."""
        if isinstance(value, str):
            return value
        if isinstance(value, Tensor):
            return self._tensor_names[value]
        array = np.array(value, np.int64) if isinstance(value, list) else value
        self.constants.append(numpy_helper.from_array(array, f"/constant_{len(self.constants)}"))
        return self.constants[-1].name

    def _add_cast(self, value: NodeInput, dtype: Any) -> str:
        return self._add_node("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _add_reshape(self, value: NodeInput, shape: Sequence[int]) -> str:
        return self._add_node("Reshape", value, [0, *shape])  # 0 keeps the batch size

    def _add_reduction(self, operator: str, value: NodeInput, axes: list[int]) -> str:
        return self._add_node(operator, value, axes, keepdims=0, noop_with_empty_axes=1)

    def _add_batch_axis(self, operand: Operand) -> str:
        """Broadcast a constant to the batch size. A tensor already has that axis."""
        if isinstance(operand, Tensor):
            return self._tensor_names[operand]
        batch_size = self._add_node("Shape", self._batch_size_source, end=1)
        shape = self._add_node("Concat", batch_size, list(operand.shape), axis=0)
        return self._add_node("Expand", operand, shape)


def _is_dense_layer(inputs: Sequence[Operand], dimension_numbers: Any) -> bool:
    """Return whether a `dot_general` is `x @ weight` for a constant matrix `weight`."""
    x, weight = inputs
    is_matrix_product = dimension_numbers == (((len(x.shape) - 1,), (0,)), ((), ()))
    return is_matrix_product and isinstance(weight, np.ndarray) and weight.ndim == 2
