"""The model that `hs.identify_model` returns, in the columns of its log, and its file."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from headstart.core.errors import InputError
from headstart.core.names import get_column_index
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.identification.plant_log import SignalRoles
from headstart.dynamics.identification.recording import convert_signal
from headstart.dynamics.transfer_function import FloatArray
from headstart.storage.archive import ArchiveKind, encode_archive, read_archive
from headstart.storage.file_errors import wrap_file_errors
from headstart.storage.policy_file import build_node, describe_layout

if TYPE_CHECKING:
    from headstart.dynamics.identification.nonlinear_model import NonlinearPlantModel


@dataclass(frozen=True, eq=False, repr=False)
class IdentifiedModel:
    """A plant model in the units and column order of its log.

    Attributes:
        roles: The names of the observations and actions, and which observations are outputs.
        simulator: The linear model, or a nonlinear one if that simulates held-out rows better.
        steps_per_row: Steps of `simulator` per row of the log. It exceeds 1 if a log was resampled to a
            period within which its controller acted.
        summary: The content of summary.json.
    """

    roles: SignalRoles
    simulator: LinearPlantModel | NonlinearPlantModel
    steps_per_row: int
    summary: dict[str, Any]

    def __repr__(self) -> str:
        inputs = ", ".join(self.roles.action_names + self.roles.disturbance_names)
        return f"IdentifiedModel({inputs} -> {', '.join(self.roles.output_names)})"

    @property
    def channels(self) -> list[dict[str, Any]]:
        """The linear model: one record for each input and output."""
        return list(self.summary["channels"])

    @property
    def is_identifiable(self) -> bool:
        """Whether the log determined the effect of every action. If not, the simulation is meaningless."""
        return bool(self.summary["is_identifiable"])

    def simulate_outputs(
        self,
        actions: ArrayLike,
        initial_observations: ArrayLike,
        exogenous: Mapping[str, ArrayLike] | None = None,
    ) -> FloatArray:
        """Return the free-run simulation, [step_count, observation_count], row for row with a log.

        Args:
            actions: [step_count, action_count].
            initial_observations: The first k observations of the same record, [k, observation_count]. The
                initial state is estimated from them.
            exogenous: By name, [step_count] values or a constant for observations that are not outputs.
                The others keep their last value in `initial_observations`.
        """
        roles, repeat = self.roles, self.steps_per_row
        actions = convert_signal("actions", actions, None, len(roles.action_names))
        if np.ndim(initial_observations) == 1 and len(roles.observation_names) > 1:
            initial_observations = np.atleast_2d(initial_observations)
        initial = convert_signal(
            "initial_observations", initial_observations, None, len(roles.observation_names)
        )
        if not 1 <= len(initial) <= len(actions):
            raise InputError(
                f"Expected 1 to {len(actions)} rows of initial_observations; got {len(initial)}."
            )
        observations = initial[np.minimum(np.arange(len(actions)), len(initial) - 1)]
        for name, values in (exogenous or {}).items():
            index = get_column_index(name, roles.observation_names, "exogenous")
            if roles.observation_names[index] in roles.output_names:
                raise InputError(f"exogenous: {name!r} is an output, which the model simulates.")
            values = values if np.ndim(values) else np.full(len(actions), values)
            observations[:, index] = convert_signal(f"exogenous[{name!r}]", values, len(actions), 1)[:, 0]

        rows = np.arange(len(initial))
        steps = np.arange(repeat * rows[-1] + 1) / repeat
        initial_outputs = roles.select_columns(initial, roles.output_names)
        outputs = self.simulator.simulate_outputs(
            actions.repeat(repeat, axis=0),
            np.column_stack([np.interp(steps, rows, column) for column in initial_outputs.T]),
            roles.select_columns(observations, roles.disturbance_names).repeat(repeat, axis=0),
        )
        observations[:, list(map(roles.observation_names.index, roles.output_names))] = outputs[::repeat]
        return observations


def encode_model(model: IdentifiedModel) -> bytes:
    arrays: dict[str, Any] = {}
    description = {
        "layout": describe_layout({"roles": model.roles, "simulator": model.simulator}, "", arrays),
        "is_linear": isinstance(model.simulator, LinearPlantModel),
        "steps_per_row": model.steps_per_row,
        "summary": model.summary,
    }
    return encode_archive(ArchiveKind.MODEL, arrays, description)


def read_model(path: Path) -> IdentifiedModel:
    """Only registered schemas are constructed. JAX is imported only for a nonlinear model."""
    arrays, description, _ = read_archive(path, ArchiveKind.MODEL)
    with wrap_file_errors(path, Exception):
        if not description["is_linear"]:  # registers its schema
            importlib.import_module("headstart.dynamics.identification.nonlinear_model")
        parts = build_node(description["layout"], arrays)
        return IdentifiedModel(
            parts["roles"], parts["simulator"], description["steps_per_row"], description["summary"]
        )
