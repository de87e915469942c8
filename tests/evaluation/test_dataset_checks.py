from dataclasses import replace

import pytest

from headstart.evaluation.dataset_checks import check_excitation, check_exogenous_range, check_target_coverage
from support.toys import LagPlant


def test_closed_loop_log_is_excited_only_by_setpoint_steps():
    plant, integral = LagPlant(load=5), 50.0

    def compute_pi_action(level, setpoint, load):
        nonlocal integral
        integral += 0.1 * (setpoint - level)
        return integral + setpoint - level

    assert not check_excitation(plant.create_log(compute_pi_action, setpoint=50)).passed
    log = plant.create_log(compute_pi_action)
    assert check_excitation(log).passed
    assert check_excitation(replace(log, reward_expression=None, exogenous=())).passed


@pytest.mark.parametrize(("setpoint", "passed"), [(50, True), (95, False)])
def test_target_coverage_fails_beyond_the_logged_range(setpoint, passed):
    assert check_target_coverage(LagPlant().create_log(setpoint=setpoint))[0].passed == passed


@pytest.mark.parametrize(("episode_count", "passed"), [(2, False), (8, True)])
def test_exogenous_range_fails_if_episodes_disagree(episode_count, passed):
    log = LagPlant().create_log(episode_count=episode_count)
    assert check_exogenous_range(log, "setpoint").passed == passed
