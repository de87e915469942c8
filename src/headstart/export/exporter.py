"""The interface of an export backend, and the one path from a policy to verified files."""

from collections.abc import Mapping
from typing import Any, Protocol

from headstart.core.controller import Controller
from headstart.export.graph import ComputationGraph, trace_policy
from headstart.export.jax_controller import get_signature
from headstart.export.verification import verify_export
from headstart.policies.guards import GuardedPolicy
from headstart.runtime.buffered_controller import PolicySignature


class Exporter(Protocol):
    def generate_files(self, graph: ComputationGraph, metadata: Mapping[str, Any]) -> dict[str, bytes]:
        """Return the contents of the deployable files, by file name."""

    def load_controller(self, files: Mapping[str, bytes], signature: PolicySignature) -> Controller:
        """Return a batched controller that executes the result of `generate_files`."""


def export_policy(
    exporter: Exporter, policy: GuardedPolicy, metadata: Mapping[str, Any], obs: Any
) -> dict[str, bytes]:
    """Return the files of `exporter` for `policy`, verified on the batch of observations `obs`."""
    files = exporter.generate_files(trace_policy(policy), metadata)
    verify_export(exporter.load_controller(files, get_signature(policy)), policy, obs)
    return files
