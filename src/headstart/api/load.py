"""Opening a trained policy."""

import json
import os
from pathlib import Path
from typing import Any

import headstart.deploy.informed  # these bring classes that a file may name
import headstart.deploy.recalling  # noqa: F401
from headstart.api.methods import METHODS
from headstart.core.errors import InputError
from headstart.core.settings import read_config
from headstart.core.spaces import is_numeric
from headstart.data.files import blaming
from headstart.deploy import policy_file
from headstart.deploy.archive import is_planner
from headstart.deploy.planning import PlanningPolicy
from headstart.deploy.runtime import DeployedPolicy
from headstart.deploy.supplier import Supplier
from headstart.judge.delivery import Delivery, EvaluationStatus
from headstart.judge.verdict import Verdict
from headstart.runs.folder import CONFIG, SUMMARY, stored_policy

FORCE_HINT = "give --force, or in Python use hs.load(run, force=True)"


def load(
    run: str | os.PathLike[str],
    controller: Any = None,
    features: Any = None,
    *,
    planner: bool = False,
    force: bool = False,
) -> DeployedPolicy:
    """The policy of a run folder, or of a policy.safetensors file. Loading runs no stored code.

    A run that was trained on a Python `controller` or `features` needs the same again.
    With `planner`, a planet run plans each action, where by default its distilled policy acts.
    An `auto` run that delivered no controller is refused. With `force` it gives its best candidate.
    """
    policy, supplier = opened(run, force), Supplier.of(controller, features)
    supplier.require_same(policy.metadata, run)
    return supplier.around(PlanningPolicy(policy) if planner else policy)


def opened(run: str | os.PathLike[str], force: bool = False) -> DeployedPolicy:
    """The same, taking as inputs whatever the user's functions would supply."""
    if is_planner(path := stored_policy(run)):
        raise InputError(
            f"{run} is a planner's, which acts by searching your model: give it to reach_goal as init=."
        )
    METHODS.import_learners()
    guarded, metadata = policy_file.load(path)
    with blaming(path, Exception):  # its parts may not fit together
        policy = DeployedPolicy(guarded, metadata)
    if not force:
        read_delivery(path, policy).require_loadable(run, FORCE_HINT)
    return policy


def read_delivery(path: Path, policy: DeployedPolicy) -> Delivery:
    """The decision that is stored with `policy`, which was read from `path`.

    Releases before 0.4.0 stored only the verdict. The files beside `path` then say whether the method
    was `auto`, and whether the log had a reward.
    """
    metadata = policy.metadata
    with blaming(path, Exception):
        if "delivery" in metadata:
            return Delivery.from_dict(metadata["delivery"])
        if "verdict" not in metadata:
            return Delivery(EvaluationStatus.NOT_EVALUATED)
    record: dict[str, Any] = {}
    if (summary_path := path.with_name(SUMMARY)).is_file():
        with blaming(summary_path, Exception):
            record = dict(json.loads(summary_path.read_text("utf-8")))
    elif path.with_name(CONFIG).is_file():
        record = read_config(path.with_name(CONFIG))
    with blaming(path, Exception):
        has_reward = not isinstance(data := record.get("data"), dict) or data["mean_return"] is not None
        is_judged = metadata["settings"].get("judge", True)
        applies = is_judged and has_reward and is_numeric(policy.observation_space)
        verdict = Verdict(**metadata["verdict"] | {"applies": applies})
        return Delivery.from_verdict(verdict, record.get("method") == "auto", force_onnx=False)
