"""Public logs are read with one command each, and match the statistics that their sources publish."""

import json

import pytest

TANK_FLAGS = "--time t --time-unit ms --obs h1 h2 --action u1 u2"
PLC_FLAGS = "--time 0 --time-unit ms --obs fActualValueToScope_1 --action fOutToScope_1"
HEATER_FLAGS = ["--time", "Time", "--obs", "Temperature 1", "--action", "Heater 1"]
SOLAR_FLAGS = [
    "--time",
    "Datum & Uhrzeit",
    "--obs",
    "Temperatur Sensor 1",
    "--action",
    "PWM 1",
    "--missing",
    "888,8",
]


@pytest.mark.parametrize(
    ("file_pattern", "options", "expected"),
    [
        ("neorl2/DMSD*train*", "",
            {"episodes": 1000, "rows": 100_000, "terminated": 0, "mean_return": 494.5}),
        ("neorl2/Rocket*", "", {"episodes": 146, "terminated": 146}),
        ("d3rlpy/pendulum_random*", "", {"episodes": 500, "mean_return": -1223.6}),
        ("d3rlpy/pendulum_v*", "", {"episodes": 500, "mean_return": -180.5}),
        ("d3rlpy/cartpole*", "", {"episodes": 1582, "mean_return": 63.1, "discrete": True}),
        ("minari/D4RL/door/human-v2", "", {"episodes": 25, "transitions": 6729, "mean_return": 802.8}),
        ("tclab/notre_dame", "--time Time --obs T1 T2 --action Q1", {"rows": 10_807, "episodes": 12}),
        ("tclab/apmonitor/*MIMO_data.txt", HEATER_FLAGS, {"rows": 800}),
        ("tclab/apmonitor/1st*", "--columns t Q T --time t --obs T --action Q", {"rows": 2 * 571}),
        ("tclab/apmonitor/Higher*", "--time 0 --obs 3 4 --action 1 2", {"rows": 599}),
        ("quadtank/[4EP]*", f"--columns t h1 h2 u1 u2 r1 r2 {TANK_FLAGS}", {"rows": 41_233 - 4091}),
        ("quadtank/*PID_v1.csv", PLC_FLAGS, {"rows": 4091, "period": 0.05}),
        ("solar", SOLAR_FLAGS, {"rows": 12_382, "period": 60}),
        ("real_pendulum", "--time time --obs position velocity --action torque", {"rows": 30_340}),
    ],
    ids=lambda value: value if isinstance(value, str) and "--" not in value else "",
)  # fmt: skip
def test_inspect_matches_published_statistics(run_cli, public_data, file_pattern, options, expected):
    arguments = options.split() if isinstance(options, str) else options
    report = json.loads(run_cli("inspect", *sorted(public_data.glob(file_pattern)), *arguments, "--json")[1])
    assert {name: report[name] for name in expected} == pytest.approx(expected, abs=0.051, rel=0)
    final_row_count = report["episodes"] if arguments else 0  # a table's episode has one more row than steps
    assert report["transitions"] + final_row_count + sum(report["dropped"].values()) == report["rows"]


def test_train_rejects_a_constant_action(run_cli, public_data, tmp_path):
    status, _, stderr = run_cli(
        "train", "moose", "--data", public_data / "neorl2/constant-action.npz", "--out", tmp_path
    )
    assert status == 2
    assert "never changes" in stderr
