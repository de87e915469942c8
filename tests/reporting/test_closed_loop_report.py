import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import headstart as hs
from headstart.algorithms.pid.problem import ControlProblem
from headstart.algorithms.pid.tuning import Feedforward, PIDLoop, PIDTuning
from headstart.evaluation.closed_loop.report import create_closed_loop_report
from headstart.evaluation.closed_loop.results import Cause, Comparison, Estimate
from headstart.evaluation.delivery import Delivery
from headstart.evaluation.evidence import Evidence
from headstart.reporting.policy_report import render_policy_report, replace_delivery
from headstart.reporting.tuning_table import create_loop_tables
from support.pages import HTML_NAME, get_text, parse_numbers, parse_page, read_rows
from support.pid_loops import create_lag, create_model, create_tuning, record_closed_loop


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    recording = record_closed_loop(create_model([create_lag()]), create_tuning(0.15))
    columns = {"PV": recording.outputs, "SP": recording.setpoints, HTML_NAME: recording.actions}
    log = hs.read_log(
        pl.DataFrame({name: values[:, 0] for name, values in columns.items()}),
        obs=["PV", "SP"],
        action=[HTML_NAME],
        hold={"PV": "SP"},
        bounds={HTML_NAME: (-50, 50)},
        limit=["PV < 5"],
        period=1.0,
    )
    results = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "headstart.reporting.policy_report.render_policy_report",
            lambda result, summary: results.append(result) or "",
        )
        hs.train("pi", log, out=tmp_path_factory.mktemp("run"))
    return results[0]


@pytest.fixture(autouse=True)
def skip_fault_responses(monkeypatch):
    monkeypatch.setattr("headstart.reporting.policy_report.measure_fault_responses", lambda *arguments: [])


def render_page(result):
    return parse_page(render_policy_report(result, result.to_summary()))


def replace_report(result, evaluation, *, problem=None, is_auto=False, is_pid=True):
    """Return `result` with the report, verdict and delivery that follow from `evaluation`."""
    old = result.closed_loop_report
    tuning = old.tuning if is_pid and evaluation else None
    report = create_closed_loop_report(problem or old.problem, evaluation, [], tuning)
    delivery = Delivery.from_verdict(report.verdict, is_auto, force_onnx=False)
    return replace(
        result, evidence=Evidence(closed_loop_report=report), verdict=report.verdict, delivery=delivery
    )


def read_metric(page, name):
    """Return the text of the old value, the new value and the change."""
    return [get_text(cell) for cell in page.find(f".//tr[@data-metric='{name}']").findall("td")[1:]]


def test_first_table_has_old_and_new_metrics_with_intervals(result):
    page, evaluation = render_page(result), result.closed_loop_report.result
    assert page.find(".//p[@class='verdict better']") is not None
    assert page.find(".//table").get("id") == "comparison"
    error, travel = evaluation.performance.errors[0], evaluation.performance.travels[0]
    profiles = evaluation.old, evaluation.new
    for name, estimates in {
        "Mean error": (error.old, error.new),
        "Actuator travel": (travel.old, travel.new),
        "Settling time": [profile.step_responses[0].settling_time for profile in profiles],
        "Maximum sensitivity": [profile.margins[0].max_sensitivity for profile in profiles],
        "Delay margin": [profile.margins[0].delay_margin for profile in profiles],
    }.items():
        for text, estimate in zip(read_metric(page, name), estimates, strict=False):
            expected = [estimate.value, estimate.lower, estimate.upper]
            assert parse_numbers(text) == pytest.approx(expected, rel=0.01), name
    assert parse_numbers(read_metric(page, "Mean error")[2])[0] == round(100 * (error.ratio.value - 1))
    assert read_metric(page, "Time within limits")[:2] == ["100.0%", "100.0%"]


def test_tuning_and_step_responses_show_both_controllers(result):
    page, loop = render_page(result), result.closed_loop_report.tuning.loops[0]
    standard = read_rows(page.find(".//table[@data-group='standard']"))
    assert list(map(float, standard["Kc"])) == pytest.approx([0.15, loop.kc], rel=0.01)
    assert parse_numbers(standard["Ti"][1]) == pytest.approx([loop.ti, loop.ti / 60], rel=0.01)
    assert [band.get("class") for band in page.iter("polygon")] == ["series-old", "series-new"] * 2
    assert page.find(".//section[@class='rejected']") is None
    assert page.find(".//img") is None


def test_html_in_a_column_name_stays_text(result):
    page = render_page(result)
    assert page.find(".//script") is None
    assert HTML_NAME in [get_text(caption) for caption in page.iter("figcaption")]


@pytest.mark.parametrize("is_auto", [False, True])
def test_rejected_tuning_is_marked_and_auto_omits_it(result, is_auto):
    rejected = replace_report(
        result, replace(result.closed_loop_report.result, cause=Cause.NO_GAIN), is_auto=is_auto
    )
    page = render_page(rejected)
    assert page.find(".//p[@class='verdict withheld']") is not None
    section = page.find(".//section[@class='rejected']")
    assert len(read_rows(section.find(".//table"))["Kc"]) == (1 if is_auto else 2)
    assert (section.find(".//td[@class='n new']") is None) == is_auto


def test_delivery_message_is_replaceable(result):
    rejected = replace_report(result, replace(result.closed_loop_report.result, cause=Cause.NO_GAIN))
    stored = render_policy_report(rejected, rejected.to_summary())
    page = parse_page(replace_delivery(stored, {"delivery": {"message": "new", "is_deployable": False}}))
    assert [get_text(item) for item in page.findall(".//p[@class='verdict withheld']")] == ["new"]


def test_unstable_metrics_are_words(result):
    evaluation = result.closed_loop_report.result
    infinite, huge = Estimate(math.inf, math.inf, math.inf), Estimate(1e30, 1e20, 1e40)
    step, margins = evaluation.new.step_responses[0], evaluation.new.margins[0]
    outputs = step.outputs * 1e30
    outputs[:, -5:] = np.nan
    error = Comparison(old=Estimate(1, 0.9, 1.1), new=huge, change=huge, ratio=huge)
    unstable = replace(
        evaluation,
        cause=Cause.UNSTABLE,
        stability=replace(evaluation.stability, stable_count=0, robust_count=0),
        performance=replace(evaluation.performance, errors={0: error}),
        new=replace(
            evaluation.new,
            step_responses=(replace(step, overshoot=infinite, settling_time=infinite, outputs=outputs),),
            margins=(replace(margins, max_sensitivity=infinite),),
        ),
    )
    page = render_page(replace_report(result, unstable))
    assert page.find(".//p[@class='verdict worse']") is not None
    for name in ("Mean error", "Overshoot", "Settling time", "Maximum sensitivity"):
        assert not parse_numbers(read_metric(page, name)[1])
    for line in page.iter("polyline"):
        assert (abs(np.array(line.get("points").replace(",", " ").split(), float)) <= 2000).all()


def test_learned_policy_without_baseline_or_old_pid_has_only_its_step_response(result):
    evaluation = result.closed_loop_report.result
    new = replace(evaluation.new, margins=())
    evaluation = replace(evaluation, cause=Cause.NO_BASELINE, performance=None, old=None, new=new)
    page = render_page(replace_report(result, evaluation, is_pid=False))
    metrics = [row.get("data-metric") for row in page.findall(".//tr[@data-metric]")]
    assert metrics == ["Overshoot", "Settling time"]
    assert [band.get("class") for band in page.iter("polygon")] == ["series-new"] * 2
    assert page.find(".//td[@class='n new']") is None


def test_log_too_short_to_fit_has_only_the_verdict_and_checks(result):
    problem = ControlProblem(result.closed_loop_report.problem.log.select_rows(np.arange(10)))
    page = render_page(replace_report(result, None, problem=problem))
    assert page.find(".//p[@class='verdict unproven']") is not None
    assert {item.get("id") for item in page.findall(".//*[@id]")} == {"checks"}


@pytest.mark.parametrize("period", [1.0, None])
def test_mimo_tuning_has_forms_pairing_direction_feedforward_and_decoupler(period):
    problem = SimpleNamespace(
        log=SimpleNamespace(period=period),
        period=1.0,
        roles=SimpleNamespace(output_names=("y", "z"), action_names=("u", "v"), disturbance_names=("d",)),
        nominal_model=create_model([create_lag(1), create_lag(2)], [create_lag(-3), create_lag(1)]),
        action_bounds=np.array([[0, 0], [1, 100]]),
        is_identifiable=True,
        old_tuning=None,
    )
    loops = (
        PIDLoop(output_index=1, action_index=0, kc=-2, ti=90, td=20, decoupling=((1, 0.25),)),
        PIDLoop(output_index=0, action_index=1, kc=1, ti=10, td=10),
    )
    feedforward = Feedforward(disturbance_index=0, action_index=0, gain=0.5)
    tuning = PIDTuning(period=1.0, action_count=2, loops=loops, feedforwards=(feedforward,))
    first, second = (table.new for table in create_loop_tables(problem, tuning))
    structure = {name: setting.value for name, setting in first.structure.items()}
    assert (first.output_name, structure["Direction"], structure["Relative gain"]) == ("z", "direct", "0.857")
    assert (structure["Feedforward from d"], structure["Decoupler to v"]) == ("0.5", "0.25")
    assert first.standard["Ti"] == (("90 s", "1.5 min") if period else ("90 steps", ""))
    assert parse_numbers(" ".join(first.parallel["Ki"])) == ([-0.0222, -1.33] if period else [-0.0222])
    assert [parse_numbers(first.series[name].value) for name in ("Kc", "Ti", "Td")] == [[-1.33], [60], [30]]
    assert (second.structure["Direction"].value, second.series) == ("reverse", {})
