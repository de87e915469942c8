"""Writing the result files of a run that trained a policy."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from headstart.export.exporter import export_policy
from headstart.export.onnx_exporter import OnnxExporter
from headstart.storage.policy_file import encode_policy
from headstart.storage.run_directory import ONNX_FILE, REPORT_FILE, RunDirectory
from headstart.training.offline.result import OfflineResult
from headstart.training.results import PolicyResult

VERIFIED_ROW_COUNT = 200  # rows of the log on which the export must agree with the policy


def publish_policy_result(result: PolicyResult, directory: RunDirectory) -> None:
    """Write the policy, its ONNX export if it is delivered, the summary and the report."""
    from headstart.reporting.policy_report import render_policy_report  # slow to import

    summary = result.to_summary()
    _write_policy(result, directory, summary)
    directory.write_file(REPORT_FILE, render_policy_report(result, summary))


def publish_offline_result(result: OfflineResult, directory: RunDirectory) -> None:
    """The same, except that a verdict which is retained from an earlier invocation keeps its report."""
    from headstart.reporting.policy_report import replace_delivery

    stored_report = None
    if result.is_retained:
        with suppress(OSError, ValueError):  # a missing or damaged report is rendered again
            stored_report = (directory.path / REPORT_FILE).read_text("utf-8")
    if stored_report is None:
        publish_policy_result(result, directory)
    else:
        summary = result.to_summary()
        _write_policy(result, directory, summary, replace_delivery(stored_report, summary))


def _write_policy(
    result: PolicyResult, directory: RunDirectory, summary: Mapping[str, Any], report: str | None = None
) -> None:
    policy, onnx = result.policy, None
    encoded_policy = encode_policy(policy.guarded_policy, policy.metadata)
    if result.delivery.writes_onnx:
        rows = np.linspace(0, len(result.log) - 1, VERIFIED_ROW_COUNT).astype(int)
        observations = jax.tree.map(lambda values: values[rows], result.log.obs)
        try:
            files = export_policy(OnnxExporter(), policy.guarded_policy, policy.metadata, observations)
        except Exception:  # the policy and its verdict are kept even if the export fails
            directory.write_policy(encoded_policy)
            raise
        onnx = files[ONNX_FILE]
    directory.write_policy(encoded_policy, onnx, summary, report)
