import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from headstart.dynamics.identification.diagnostics import Oscillation, diagnose_loops
from headstart.dynamics.identification.identify import identify_plant
from headstart.dynamics.identification.plant_log import SignalRoles
from headstart.dynamics.identification.result import StepTest
from headstart.dynamics.transfer_function import TransferFunction
from headstart.reporting.identification import render_identification_report
from headstart.reporting.line_charts import MAX_POINT_COUNT, Series, SeriesStyle, create_line_chart
from support.pages import HTML_NAME, get_text, parse_numbers, parse_page, read_rows
from support.pid_loops import create_lag, create_model, create_tuning, record_closed_loop

ROLES = SignalRoles(
    observation_names=(HTML_NAME,),
    output_names=(HTML_NAME,),
    action_names=("valve",),
    disturbance_names=(),
    setpoints={},
)


@pytest.fixture(scope="module")
def arguments():
    recordings = [record_closed_loop(create_model([create_lag()]), create_tuning(0.3))]
    identification = identify_plant(recordings, 1.0)
    return {
        "roles": ROLES,
        "recordings": recordings,
        "identification": identification,
        "diagnostics": diagnose_loops(recordings, 1.0, identification.valves),
        "summary": {"notes": [HTML_NAME], "period": 1.0},
        "simulator": identification.model,
    }


def render_page(arguments, **changes):
    return parse_page(render_identification_report(**arguments | changes))


def replace_channel(identification, **changes):
    return replace(identification, channels=(replace(identification.channels[0], **changes),))


def test_model_section_has_parameters_with_intervals(arguments):
    rows = read_rows(render_page(arguments).find(".//div[@class='channel']/table"))
    gain, lower, upper = parse_numbers(rows["Gain"][0])
    assert lower < gain < upper
    assert gain == pytest.approx(2, rel=0.1)
    assert parse_numbers(rows["Dead time, s"][0])[0] == pytest.approx(3, abs=1)


def test_formula_has_every_factor(arguments):
    channel = TransferFunction(
        gain=-2, lead_time=-3, oscillation_time_constant=4, damping=0.5, dead_time=7, is_integrating=True
    )
    identification = replace_channel(arguments["identification"], transfer_function=channel)
    formula = render_page(arguments, identification=identification).find(".//p[@class='formula']")
    assert [get_text(part) for part in formula[0]] == ["−2 (1 − 3·s)", "s (1 + 4·s + 16·s²)"]
    assert get_text(formula.find("sup")) == "−7·s"


def test_fit_scores_the_given_simulator(arguments):
    class OffsetSimulator:
        def simulate_outputs(self, actions, initial_observations, disturbances):
            return arguments["simulator"].simulate_outputs(actions, initial_observations, disturbances) + 5

    linear, offset = (
        read_rows(render_page(arguments, simulator=simulator).find(".//table[@id='fit']"))[HTML_NAME]
        for simulator in (arguments["simulator"], OffsetSimulator())
    )
    assert 30 < parse_numbers(linear[0])[0] < 100
    assert float(linear[1]) < 0.3  # the unlogged loads span 0.4
    assert float(offset[1]) == pytest.approx(5, abs=0.2)


def test_unidentifiable_channel_has_a_step_test_and_no_model(arguments):
    test = StepTest(action_index=0, step_size=2.5, step_duration=40, step_count=4)
    identification = replace_channel(arguments["identification"], is_identifiable=False)
    page = render_page(
        arguments,
        identification=replace(identification, proposed_tests=(test,)),
        summary={"notes": [], "period": None},
    )
    assert read_rows(page.find(".//table[@id='step-tests']"))["valve"] == [
        "2.5",
        "40 steps",
        "4",
        "160 steps",
    ]
    assert page.find(".//p[@class='formula']") is None
    assert page.find(".//table[@id='fit']") is None


def test_diagnostics_give_stiction_saturation_manual_time_and_oscillation(arguments):
    statistics = {"deadband": 1.5, "slip_jump": 0.5, "saturated_fraction": 0.2, "manual_fraction": 0.3}
    diagnostics = replace(
        arguments["diagnostics"],
        actuators=(replace(arguments["diagnostics"].actuators[0], has_stiction=True, **statistics),),
        oscillations=(Oscillation(output_index=0, period=600, amplitude=0.7, decay_ratio=1),),
    )
    page = render_page(arguments, diagnostics=diagnostics)
    row = read_rows(page.find(".//table[@id='actuators']"))["valve"]
    assert parse_numbers(" ".join(row)) == [1.5, 0.5, 20, 30]
    assert parse_numbers(get_text(page.find(".//p[@class='oscillation']"))) == [10, 0.7]
    assert page.find(".//p[@class='verdict stiction']") is not None


def test_html_in_a_column_name_stays_text(arguments):
    page = render_page(arguments)
    assert page.find(".//script") is None
    assert HTML_NAME in [get_text(caption) for caption in page.iter("figcaption")]
    assert HTML_NAME in page.find(".//svg").get("aria-label")


def test_chart_keeps_a_single_row_peak_and_has_finite_points():
    values = np.zeros(10_000)
    values[[1234, 9000]] = 1, np.nan
    chart = create_line_chart("y", [Series(SeriesStyle.NEW, np.arange(10_000.0), values)], True)
    points = np.array([point.split(",") for point in chart.shapes[0].line.split()], float)
    assert len(points) <= MAX_POINT_COUNT + 2
    assert np.isfinite(points).all()
    assert [123.4, 54] in points.tolist()


def test_rendering_imports_neither_jax_nor_matplotlib():
    code = "import sys, headstart.reporting.identification; assert not {'jax', 'matplotlib'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
