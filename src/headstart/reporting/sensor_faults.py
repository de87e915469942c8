"""What a policy does when a sensor fails in a way that its guards can detect."""

from typing import Any, NamedTuple

import numpy as np

from headstart.core.spaces import (
    MAX_MAGNITUDE,
    flatten_observation,
    get_observation_names,
    is_numeric,
    unflatten_observation,
)
from headstart.data.log import Log
from headstart.export.deployed_policy import DeployedPolicy

MAX_OBSERVATIONS, MAX_SENTINELS = 6, 2


class SensorFaultResponse(NamedTuple):
    observation_name: str
    fault: str
    ok: bool
    action: list[Any]


def measure_fault_responses(policy: DeployedPolicy, log: Log) -> list[SensorFaultResponse]:
    """Run the exported graph on one logged observation: first unchanged, then with each fault."""
    space = log.observation_space
    if not is_numeric(space):
        return []
    policy = DeployedPolicy(policy.guarded_policy)  # the caller's keeps its own state
    transition = log.select_rows(np.array([len(log) // 2]))
    valid_vector = flatten_observation(space, transition.obs)[0]

    def measure_response(name: str, fault: str, vector: Any) -> SensorFaultResponse:
        policy.reset(transition.action[0])
        action = policy.act(unflatten_observation(space, vector))
        return SensorFaultResponse(name, fault, policy.ok, np.ravel(action).tolist())

    responses = [measure_response("all", "none", valid_vector)]
    for index, name in enumerate(get_observation_names(space)[:MAX_OBSERVATIONS]):
        low, high = policy.metadata["valid"][name]
        margin = (high - low) / 10
        for value in (np.nan, low - margin, high + margin, *policy.metadata["missing"][:MAX_SENTINELS]):
            if abs(value) >= MAX_MAGNITUDE:  # the range is unbounded on this side
                continue
            faulty_vector = valid_vector.copy()
            faulty_vector[index] = value
            fault = "not a number" if np.isnan(value) else f"reads {value:.6g}"
            responses.append(measure_response(name, fault, faulty_vector))
    return responses
