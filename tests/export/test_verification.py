from dataclasses import replace

import pytest

import headstart as hs
from headstart.export.exporter import export_policy
from headstart.export.onnx_exporter import OnnxExporter
from headstart.export.verification import verify_export
from support.guarded import LOG, deploy_counting_policy


def test_matching_export_is_accepted():
    policy = deploy_counting_policy(max_change={0: 4}).guarded_policy
    assert list(export_policy(OnnxExporter(), policy, {}, LOG.obs)) == ["policy.onnx"]


def test_export_with_another_fallback_is_rejected():
    policy = deploy_counting_policy().guarded_policy
    other_policy = hs.DeployedPolicy(replace(policy, fallback_action=policy.fallback_action + 0.1))
    with pytest.raises(hs.HeadstartError, match=r"differ by up to 0\.1"):
        verify_export(other_policy.controller, policy, LOG.obs)
