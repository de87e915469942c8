import math

import pytest

import headstart as hs
from headstart.evaluation.checks import CheckName
from headstart.training.offline.evaluation import create_evaluator
from headstart.training.offline.task import OfflineTask
from support.toys import LagPlant


def find_failed_checks(log):
    evaluator = create_evaluator(OfflineTask(log), False, math.inf, lambda event: None)
    return {check.name: check.finding for check in evaluator.dataset_checks if not check.passed}


@pytest.mark.parametrize(("setpoint", "symptom"), [(50, "away from its target"), (None, "new setpoint")])
def test_feedforward_of_an_unlogged_load_is_detected(setpoint, symptom):
    plant = LagPlant(load=12)
    log = plant.create_log(
        lambda level, target, load: 50 + (target - level) / 2 - load / 2 + plant.rng.normal(),
        setpoint=setpoint,
    )
    assert symptom in find_failed_checks(log)[CheckName.CONFOUNDING]
    assert symptom in hs.train("auto", log).summary["verdict"]["cause"]


def test_feedforward_that_cancels_an_unlogged_load_gives_no_controller():
    plant = LagPlant(load=15)
    log = plant.create_log(
        lambda level, target, load: 50 + 0.3 * (target - level) - load + plant.rng.normal(0, 3), setpoint=50
    )
    assert hs.train("auto", log).summary["verdict"]["outcome"] == "unproven"


def test_load_that_the_controller_ignores_passes():
    assert not find_failed_checks(LagPlant(load=12).create_log())
