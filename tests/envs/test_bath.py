import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
def test_bath_passes_the_gymnasium_checker():
    check_env(gymnasium.make("headstart:headstart/Bath-v0").unwrapped)
