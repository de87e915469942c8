"""Signal diagnostics, as `hs.audit` reports them."""

import numpy as np
import polars as pl
import pytest

import headstart as hs
from headstart.data.signals import find_sentinels

ROW_COUNT = 3000
DITHER = np.random.default_rng(1).normal(size=ROW_COUNT)


def audit_controller(controller, **options):
    """Audit a log of a disturbed first-order lag under `controller(level, previous_action, step)`."""
    disturbances = np.random.default_rng(0).normal(0, 0.3, ROW_COUNT)
    level, action, rows = 0.0, 0.0, []
    for step in range(ROW_COUNT):
        action = controller(level, action, step)
        rows.append((step / 2, level, action))
        level += 0.1 * (action - level) + disturbances[step]
    frame = pl.DataFrame(np.array(rows), ["time", "level", "valve"])
    return hs.audit(hs.read_log(frame, obs="level", action="valve", time="time", **options))


def has_note(report, keyword):
    return any(keyword in note for note in report["notes"])


@pytest.mark.parametrize(
    ("controller", "is_excited"),
    [
        (lambda level, action, step: -2 * level, False),
        (lambda level, action, step: np.clip(action - 0.2 * level, -1, 1), False),
        (lambda level, action, step: -level + DITHER[step], True),
        (lambda level, action, step: 5 * DITHER[step // 100], True),
    ],
    ids=["proportional", "clipped integral", "dithered", "step test"],
)
@pytest.mark.parametrize("period", [None, 5])
def test_excitation_is_measured_at_the_native_rate(controller, is_excited, period):
    report = audit_controller(controller, period=period)
    assert (report["independence"]["valve"] > 0.1) == is_excited
    assert has_note(report, "excitation") != is_excited


def test_audit_supports_one_step_episodes():
    log = hs.Log.from_arrays(DITHER, 2 * DITHER, DITHER, DITHER, terminated=np.ones(ROW_COUNT))
    assert hs.audit(log)["independence"]["action_0"] < 0.01


def test_saturation_is_reported():
    report = audit_controller(lambda level, action, step: max(DITHER[step], 0), bounds={"valve": (0, 9)})
    assert report["saturation"]["valve"] == pytest.approx(0.5, abs=0.03)
    assert has_note(report, "saturated")


def control_manually(level, action, step):
    return DITHER[step] if DITHER[step] > 1.8 else action


def test_manual_and_automatic_operation_are_reported_as_regimes():
    report = audit_controller(
        lambda level, action, step: control_manually(level, action, step) if step < 1200 else -level
    )
    assert [regime["share"] for regime in report["regimes"]["valve"]] == pytest.approx([0.4, 0.6], abs=0.03)
    assert has_note(report, "regimes")


@pytest.mark.parametrize(
    "controller",
    [control_manually, lambda level, action, step: -level, lambda level, action, step: round(-2 * level)],
    ids=["manual", "automatic", "quantized"],
)
def test_single_regime_is_not_reported(controller):
    assert audit_controller(controller)["regimes"] == {}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([20, 21, -999.9, 888.8], [-999.9, 888.8]),
        ([0, 50, 99.9], []),
        ([900, 950, 999], []),
        ([-9999] * 2, [-9999]),
    ],
)
def test_sentinels_are_fault_codes_far_from_other_values(values, expected):
    assert sorted(find_sentinels(np.float32(values))) == expected
