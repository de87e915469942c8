import pytest

from headstart.data.lags import select_history_lengths
from headstart.data.splits import create_blocks
from support.toys import LagPlant


@pytest.mark.parametrize("delay", [0, 5])
def test_selected_action_history_covers_the_dead_time(delay):
    log = LagPlant(delay).create_log()
    lengths = select_history_lengths(log, create_blocks(log)).policy
    assert delay <= lengths.actions <= 2 * delay
