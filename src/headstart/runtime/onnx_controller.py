"""Running an exported policy in ONNX Runtime."""

from typing import Any, final

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from headstart.runtime.buffered_controller import AppliedActionRecorder, BufferedController, PolicySignature

TENSOR_DTYPES = {
    "tensor(float)": "float32",
    "tensor(bool)": "bool",
    "tensor(int64)": "int64",
    "tensor(uint8)": "uint8",
}


def create_session(model: bytes) -> onnxruntime.InferenceSession:
    """Return a single-threaded CPU session for a serialized ONNX model."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a control loop needs steady latency and no spinning threads
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


@final
class OnnxController(BufferedController):
    """Runs the serialized graph `model`.

    The graph has no input for an applied action, so a stateful policy supports
    `record_applied_action` only if `record_applied` is given.
    """

    def __init__(
        self, model: bytes, signature: PolicySignature, record_applied: AppliedActionRecorder | None = None
    ) -> None:
        self._session = create_session(model)
        super().__init__(signature, record_applied)

    def _allocate_buffers(self, row_count: int) -> dict[str, NDArray[Any]]:
        self._binding = self._session.io_binding()
        buffers = {}
        for tensors, bind_value in (
            (self._session.get_inputs(), self._binding.bind_ortvalue_input),
            (self._session.get_outputs(), self._binding.bind_ortvalue_output),
        ):
            for tensor in tensors:
                buffer = np.zeros((row_count, *tensor.shape[1:]), TENSOR_DTYPES[tensor.type])
                bind_value(tensor.name, onnxruntime.OrtValue.ortvalue_from_numpy(buffer))  # shares memory
                buffers[tensor.name] = buffer
        return buffers

    def _run_step(self) -> None:
        self._session.run_with_iobinding(self._binding)
