from types import SimpleNamespace

import numpy as np
import pytest

from headstart.core.updates import TrainingPhase
from headstart.replay.samplers import UniformSampler
from headstart.training import update_loop
from headstart.training.options import TrainingBudget
from support.toys import create_level_log


def test_time_budget_is_shared_by_the_phases_and_advances_their_schedules(monkeypatch):
    def report_progress(state, batch, step, key):
        return state, {"progress": step.progress}

    monkeypatch.setattr(update_loop, "time", SimpleNamespace(monotonic=iter(range(10**6)).__next__))
    phases = [TrainingPhase(name, 10**9, (1,), report_progress) for name in "ab"]
    sampler = UniformSampler(create_level_log(row_count=200).build_transitions())
    blocks = update_loop.run_phases(
        phases, update_loop.LoopState(np.zeros(1)), sampler, 0, TrainingBudget(minutes=2), report_interval=1
    )
    last_blocks = [block for block in blocks if block.loop_state.is_phase_complete]
    assert [block.loop_state.seconds for block in last_blocks] == pytest.approx([60, 120], abs=3)
    assert all(block.mean_metrics["progress"] > 0.85 for block in last_blocks)
