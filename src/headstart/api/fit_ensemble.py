"""`hs.fit_ensemble`"""

from typing import Any

import numpy as np

from headstart.algorithms.offline.moose import MOOSE
from headstart.core.errors import InputError
from headstart.data.log import Log
from headstart.data.prepare import add_constraint_penalty, prepare_log
from headstart.dynamics.ensemble import Ensemble
from headstart.replay.samplers import UniformSampler
from headstart.training.options import TrainingBudget
from headstart.training.update_loop import LoopState, run_phases


def fit_ensemble(log: Log, *, seed: int = 0, **options: Any) -> Ensemble:
    """Fit the dynamics models of `MOOSE(**options)`'s first phase, for example with `members=5`."""
    log = add_constraint_penalty(prepare_log(log))
    algorithm, task = MOOSE(**options), log.build_task_spec()
    if algorithm.dynamics != "ensemble":
        raise InputError(f"Expected dynamics='ensemble'; got {algorithm.dynamics!r}. Use hs.identify_model.")
    algorithm.validate_task(task)
    state = LoopState(algorithm.initialize_state(task, np.random.default_rng(seed)))
    sampler = UniformSampler(log.build_transitions())
    for block in run_phases(
        algorithm.get_phases()[:1], state, sampler, seed, TrainingBudget(), device_choice="auto"
    ):
        state = block.loop_state
    return state.algorithm_state.ensemble.network
