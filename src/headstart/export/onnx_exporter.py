"""The ONNX backend, which writes policy.onnx."""

import json
from collections.abc import Mapping
from typing import Any, final

import onnx

from headstart import __version__
from headstart.export.graph import ComputationGraph, trace_policy
from headstart.export.onnx_emitter import emit_model
from headstart.policies.guards import GuardedPolicy
from headstart.runtime.buffered_controller import PolicySignature
from headstart.runtime.onnx_controller import OnnxController
from headstart.storage.run_directory import ONNX_FILE


@final
class OnnxExporter:
    """An `Exporter`. Each metadata value is stored in the model as JSON."""

    def generate_files(self, graph: ComputationGraph, metadata: Mapping[str, Any]) -> dict[str, bytes]:
        model = _build_model(graph, metadata)
        onnx.checker.check_model(model)
        return {ONNX_FILE: model.SerializeToString()}

    def load_controller(self, files: Mapping[str, bytes], signature: PolicySignature) -> OnnxController:
        return OnnxController(files[ONNX_FILE], signature)


def convert_to_onnx(policy: GuardedPolicy, metadata: Mapping[str, Any]) -> onnx.ModelProto:
    """Return the ONNX model of `policy`, without verifying it."""
    return _build_model(trace_policy(policy), metadata)


def _build_model(graph: ComputationGraph, metadata: Mapping[str, Any]) -> onnx.ModelProto:
    model = emit_model(graph)
    model.producer_name, model.producer_version = "headstart", __version__
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model
