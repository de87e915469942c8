"""Which runs write policy.onnx and load, also after reruns, interruptions and timeouts."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import headstart as hs
from headstart.evaluation import confounding
from headstart.evaluation.checks import CheckName, CheckStatus, create_not_run_check
from headstart.evaluation.decision import decide_verdict
from headstart.evaluation.delivery import Delivery, EvaluationStatus, LimitStatus
from headstart.evaluation.estimate import ReturnEstimate
from headstart.storage.policy_file import encode_policy
from headstart.training.events import ignore_progress
from headstart.training.offline import evaluation as offline_evaluation
from headstart.training.offline.task import OfflineTask
from support.runs import read_summary
from support.toys import LagPlant, create_level_log

LIMITED_LOG = LagPlant(load=1).create_log(limit=["valve < 40"])  # its clone breaks the limit in any model
SHORT_LOG = hs.collect("random", "Level-v0", steps=60)
MODEL_PHASE, VALUE_PHASE = "judge's models", "judge's values"


@pytest.fixture(scope="module", autouse=True)
def shorten_fits(scale_update_counts):
    with scale_update_counts(0.05, MODEL_PHASE, VALUE_PHASE):
        yield


@pytest.fixture(scope="module")
def withheld_run_template(tmp_path_factory, shorten_fits):
    return hs.train("bc", LIMITED_LOG, updates=200, out=tmp_path_factory.mktemp("withheld")).path


@pytest.fixture
def withheld_run(withheld_run_template, tmp_path):
    return shutil.copytree(withheld_run_template, tmp_path / "run")


def read_onnx_delivery(run_directory):
    properties = {entry.key: entry.value for entry in onnx.load(run_directory / "policy.onnx").metadata_props}
    return json.loads(properties["delivery"])


def has_onnx(run_directory):
    return (run_directory / "policy.onnx").exists()


@pytest.mark.parametrize(
    ("evaluation", "limits", "is_auto", "writes_onnx", "is_loadable"),
    [
        ("better", "kept", True, True, True),
        ("better", "kept", False, True, True),
        ("worse", "kept", True, False, False),
        ("unproven", "kept", True, False, False),
        ("worse", "kept", False, False, True),
        ("unproven", "kept", False, False, True),
        ("unproven", "broken", True, False, False),
        ("not evaluated", "not checked", False, False, True),
        ("not evaluated", "kept", False, True, True),
        ("not evaluated", "kept", True, True, True),
    ],
)
def test_delivery_follows_the_decision_table(evaluation, limits, is_auto, writes_onnx, is_loadable):
    delivery = Delivery(EvaluationStatus(evaluation), LimitStatus(limits), is_auto)
    forced = replace(delivery, force_onnx=True)
    assert (delivery.writes_onnx, delivery.is_loadable) == (writes_onnx, is_loadable)
    assert (forced.writes_onnx, forced.is_loadable) == (True, is_loadable)
    assert Delivery.from_dict(json.loads(json.dumps(forced.to_dict()))) == forced


@pytest.mark.parametrize(
    ("method", "log", "options"),
    [
        ("bc", create_level_log(200), {"judge": False}),
        ("auto", replace(create_level_log(200), reward=None), {}),
    ],
)
def test_run_without_applicable_verdict_is_marked_not_evaluated(method, log, options, tmp_path):
    run = hs.train(method, log, updates=5, out=tmp_path, **options)
    assert read_summary(tmp_path)["delivery"] == read_onnx_delivery(tmp_path)
    assert run.policy.metadata["delivery"]["evaluation"] == "not evaluated"


@pytest.mark.parametrize(
    ("log", "options", "expected"),
    [
        (SHORT_LOG, {}, ("unproven", "kept")),
        (LIMITED_LOG, {"minutes": 0.01}, ("unproven", "not checked")),
        (LIMITED_LOG, {"judge": False}, ("not evaluated", "not checked")),
    ],
)
def test_skipped_evaluation_withholds_onnx(log, options, expected, tmp_path):
    delivery = hs.train("bc", log, updates=5, out=tmp_path, **options).summary["delivery"]
    assert (delivery["evaluation"], delivery["limits"]) == expected
    assert not has_onnx(tmp_path)
    hs.load(tmp_path)


def test_undelivered_auto_requires_force_in_every_command(run_cli, tmp_path):
    log_path, run_path = tmp_path / "log.parquet", tmp_path / "run"
    run_cli("collect", "random", "--env", "Level-v0", "--steps", 60, "--out", log_path)
    status, stdout, _ = run_cli("train", "auto", "--data", log_path, "--updates", 5, "--out", run_path)
    assert (status, has_onnx(run_path)) == (0, False)
    summary = read_summary(run_path)
    assert "too short" in summary["verdict"]["cause"]
    for text in (summary["delivery"]["message"], "too short", summary["verdict"]["next_step"][:16]):
        assert text
        assert text in "".join(stdout.splitlines()[-3:])
        assert text in (run_path / "report.html").read_text()
    for arguments in (
        ["evaluate", run_path, "--env", "Level-v0"],
        ["evaluate", run_path, "--data", log_path],
        ["compare", run_path, "--env", "Level-v0"],
        ["collect", run_path, "--env", "Level-v0", "--steps", 5, "--out", tmp_path / "more.parquet"],
        ["train", "sac", "--init", run_path, "--env", "Level-v0", "--steps", 0, "--out", tmp_path / "online"],
    ):
        status, _, stderr = run_cli(*arguments)
        assert (status, "verdict is unproven" in stderr) == (2, True)
        assert run_cli(*arguments, "--force")[0] == 0
    assert read_onnx_delivery(tmp_path / "online")["evaluation"] == "not evaluated"
    assert run_cli("evaluate", "zero", "--env", "Level-v0", "--force")[0] == 2
    assert run_cli("train", "bc", "--data", log_path, "--force", "--out", tmp_path / "other")[0] == 2


def test_force_onnx_marks_the_file_and_does_not_unlock_the_policy(tmp_path):
    run = hs.train("auto", SHORT_LOG, updates=5, out=tmp_path, force_onnx=True)
    assert read_onnx_delivery(tmp_path).items() >= {"evaluation": "unproven", "is_deployable": False}.items()
    with pytest.raises(hs.InputError, match=r"run\.candidate"):
        _ = run.policy

    candidate = hs.load(tmp_path, force=True)
    del candidate.metadata["delivery"]  # as before 0.4.0
    (tmp_path / "policy.safetensors").write_bytes(encode_policy(candidate.guarded_policy, candidate.metadata))
    with pytest.raises(hs.InputError, match="unproven"):
        hs.load(tmp_path)


@pytest.mark.parametrize("updates", [200, 300])
def test_rerun_without_time_keeps_the_verdict_and_its_policy(withheld_run, updates):
    expected, action = read_summary(withheld_run), hs.load(withheld_run).act([50, 50])
    assert expected["verdict"]["limits_kept"] is False
    for force_onnx in (False, True, False):
        hs.train("bc", LIMITED_LOG, updates=updates, minutes=0.3, out=withheld_run, force_onnx=force_onnx)
        summary, report = read_summary(withheld_run), (withheld_run / "report.html").read_text()
        assert has_onnx(withheld_run) == force_onnx == ("only because of --force-onnx" in report)
        assert "The policy compared with the log" in report
        for key in ("verdict", "estimates", "checks", "updates"):
            assert summary[key] == expected[key]
        assert hs.load(withheld_run).act([50, 50]) == action


def test_rerun_with_no_judge_is_rejected(withheld_run):
    with pytest.raises(hs.InputError, match="--judge"):
        hs.train("bc", LIMITED_LOG, updates=200, judge=False, out=withheld_run)
    assert not has_onnx(withheld_run)


def test_interrupted_evaluation_leaves_no_onnx_and_loses_no_verdict(withheld_run, tmp_path):
    def interrupt_evaluation(event):
        if event.phase_name == MODEL_PHASE:
            raise KeyboardInterrupt

    expected = read_summary(withheld_run)
    for log, run_path in ((LagPlant(load=1).create_log(), tmp_path / "new"), (LIMITED_LOG, withheld_run)):
        with pytest.raises(KeyboardInterrupt):
            hs.train("bc", log, updates=210, out=run_path, on_progress=interrupt_evaluation)
        assert not has_onnx(run_path)
    assert read_summary(withheld_run) == expected
    assert hs.load(withheld_run).metadata["verdict"] == expected["verdict"]


@pytest.mark.parametrize(("phase_name", "check_name"), [(MODEL_PHASE, "all"), (VALUE_PHASE, "convergence")])
def test_fit_that_times_out_is_reported_as_not_run(phase_name, check_name, monkeypatch, tmp_path):
    def expire_deadline(event):
        if event.phase_name == phase_name:
            monkeypatch.setattr(offline_evaluation, "time", SimpleNamespace(monotonic=lambda: np.inf))

    log = LagPlant(load=1).create_log()
    summary = hs.train("bc", log, updates=200, minutes=5, out=tmp_path, on_progress=expire_deadline).summary
    check = {check["name"]: check for check in summary["checks"]}[check_name]
    assert (check["status"], check["passed"]) == ("not run", False)
    assert (summary["verdict"]["outcome"], has_onnx(tmp_path)) == ("unproven", False)


def test_check_that_lacks_data_is_not_run_and_prevents_better(monkeypatch):
    monkeypatch.setattr(confounding, "MIN_CORRELATION_SAMPLES", 10**6)
    task = OfflineTask(replace(LagPlant(load=1).create_log(), reward_expression=None))
    evaluator = offline_evaluation.create_evaluator(task, False, np.inf, ignore_progress)
    assert evaluator.dataset_checks[-1].status is CheckStatus.NOT_RUN
    improvement, check = ReturnEstimate(0, 2, 1, 3), create_not_run_check(CheckName.SUPPORT, "", "")
    assert decide_verdict(improvement, improvement, [check], [], 10).outcome == "unproven"
    assert decide_verdict(improvement, None, [], [], 10).outcome == "unproven"
