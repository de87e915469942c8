import json

import pytest

from headstart.evaluation.checks import Check, CheckName
from headstart.evaluation.decision import ASSUMPTIONS, Outcome, Verdict, decide_verdict
from headstart.evaluation.estimate import ReturnEstimate

ABOVE, OVERLAPPING, BELOW = (ReturnEstimate(0, value, value - 1, value + 1) for value in (2, 0.5, -2))


@pytest.mark.parametrize(
    ("model_based", "fitted_q", "passed", "broken_limits", "outcome"),
    [
        (ABOVE, ABOVE, True, [], Outcome.BETTER),
        (ABOVE, OVERLAPPING, True, [], Outcome.BETTER),
        (ABOVE, BELOW, True, [], Outcome.UNPROVEN),
        (ABOVE, None, True, [], Outcome.UNPROVEN),
        (ABOVE, ABOVE, False, [], Outcome.UNPROVEN),
        (ABOVE, ABOVE, True, ["x < 1"], Outcome.UNPROVEN),
        (OVERLAPPING, ABOVE, True, [], Outcome.UNPROVEN),
        (BELOW, OVERLAPPING, True, [], Outcome.WORSE),
        (BELOW, BELOW, False, [], Outcome.UNPROVEN),
    ],
)
def test_better_requires_every_condition(model_based, fitted_q, passed, broken_limits, outcome):
    checks = [Check(CheckName.EXCITATION, passed, "Finding.", "Next step.")]
    verdict = decide_verdict(model_based, fitted_q, checks, broken_limits, 10)
    assert (verdict.outcome, verdict.limits_kept) == (outcome, not broken_limits)
    assert (ASSUMPTIONS in verdict.reason) == (outcome is Outcome.BETTER)
    assert Verdict.from_dict(json.loads(json.dumps(verdict.to_dict()))).outcome is outcome


@pytest.mark.parametrize(
    ("returns", "logged", "estimated"),
    [
        ((-2382.4, -98.56, -830.4, -0.01), "-2382", "-99 (-830 to 0)"),
        ((0.5, 0.61234, 0.5, 0.7), "0.500", "0.612 (0.500 to 0.700)"),
        ((12345.6, 12350, 12348, 12352), "12345.6", "12350.0 (12348.0 to 12352.0)"),
        ((0, 0, 0, 0), "0", "0 (0 to 0)"),
    ],
)
def test_verdict_returns_share_one_number_format(returns, logged, estimated):
    reason = decide_verdict(ReturnEstimate(*returns), OVERLAPPING, [], [], 10).reason
    assert f" {logged}," in reason
    assert f" {estimated}." in reason
