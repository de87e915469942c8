"""`hs.collect`"""

import os
from collections.abc import Callable

from headstart.data.log import Log
from headstart.data.write import validate_output_path
from headstart.envs.adapter import Env
from headstart.experiments.collection import CollectionConfig, collect_log
from headstart.experiments.controllers import PolicyLike


def collect(
    policy: PolicyLike,
    env: str | Env,
    steps: int,
    *,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    on_step: Callable[[int], None] = lambda step_count: None,
) -> Log:
    """Record exactly `steps` steps of `policy`: a run directory, "random", "zero" or a callable.

    Episode i is reset with `seed + i`. If the environment or the policy raises, or on Ctrl-C, the steps
    so far are still written to `out`, which is FILE.parquet or a directory for Minari.
    """
    config = CollectionConfig(steps=steps, seed=seed)
    return collect_log(policy, env, config, None if out is None else validate_output_path(out), on_step)
