"""Saving and restoring the state of a planning run.

policy.safetensors holds what another run can warm-start from. A checkpoint adds what resuming needs.
"""

import math
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import headstart.search.corrections  # noqa: F401 (registers schemas that another planner's file may hold)
from headstart.algorithms.planning.base import ActionValueTableState, ComponentName, Planner, PlanningEpisode
from headstart.core.errors import InputError
from headstart.core.schema import register_schema
from headstart.search.graph import Node, SearchTransition
from headstart.search.searcher import SearcherState
from headstart.training.planning.episode_runner import EpisodeRunner
from headstart.training.planning.history import PlanningHistory
from headstart.training.planning.state_codec import Document, StateDecoder, StateEncoder

CHECKPOINT_ONLY_COMPONENTS = frozenset(
    [
        ComponentName.VALUE_BUFFER,
        ComponentName.CMAX_VALUE_BUFFER,
        ComponentName.REAL_BUFFER,
        ComponentName.TRAINING_PROGRESS,
    ]
)


@register_schema("planning.reference_state")
class ReferenceState(NamedTuple):
    """A state with the model's evaluation of it when it was stored."""

    node: Node
    state: Any
    heuristic: float
    is_terminal: bool


@register_schema("planning.resume_state")
class ResumeState(NamedTuple):
    history: PlanningHistory
    model_step_count: int
    max_step_cost: float
    rng_state: Mapping[str, Any]


@register_schema("planning.planner_state")
class PlannerState(NamedTuple):
    start_node: Node  # stored so that states that can't be saved are refused before the first real step
    action_count: int
    reference_states: list[ReferenceState]
    discrepancies: list[SearchTransition]
    components: dict[str, Any]  # by `ComponentName`
    resume: ResumeState | None = None


def serialize_agent(runner: EpisodeRunner, is_checkpoint: bool = False) -> Document:
    """Encode what the run has learned and, if `is_checkpoint`, its buffers, history and random state."""
    graph_cache = runner.graph_cache
    components = {
        name.value: component.get_state()
        for name, component in runner.agent.components.items()
        if is_checkpoint or name not in CHECKPOINT_ONLY_COMPONENTS
    }
    resume = ResumeState(
        runner.history,
        graph_cache.model_step_count,
        graph_cache.max_step_cost,
        runner.rng.bit_generator.state,
    )
    state = PlannerState(
        start_node=graph_cache.start_node,
        action_count=len(graph_cache.actions),
        reference_states=[
            ReferenceState(node, node.state, node.heuristic, node.is_terminal)
            for node in runner.reference_nodes
        ],
        discrepancies=list(runner.discrepancies.values()),
        components=components,
        resume=resume if is_checkpoint else None,
    )
    # Outside the content, because it is needed to construct the agent, before nodes can be decoded.
    has_value_network = components[ComponentName.VALUE_FUNCTION].network is not None
    return StateEncoder().encode_document(state) | {"has_value_network": has_value_network}


def adapt_planner(planner: Planner, document: Document) -> Planner:
    """Resolve `values="auto"` to a network if `document` has a value network."""
    return planner.prefer_value_network() if document["has_value_network"] else planner


def warm_start_agent(runner: EpisodeRunner, document: Document) -> list[str]:
    """Load what another run has learned. Return a note for anything that is invalid for this model."""
    state, notes = _decode_state(runner, document), []
    if not _has_same_goal(runner, state):
        notes.append("The earlier run had another goal or heuristic, so its tables of values are not used.")
        components = {name: _drop_value_tables(component) for name, component in state.components.items()}
        state = state._replace(components=components)
    _restore_agent(runner, state, is_resuming=False)
    return notes


def resume_run(runner: EpisodeRunner, document: Document, run_directory: Path | None) -> None:
    """Restore a checkpoint. `run_directory` names it in the error if its goal differs."""
    state = _decode_state(runner, document)
    if not _has_same_goal(runner, state):
        raise InputError(
            f"{run_directory} holds a run toward another goal, or with another heuristic. "
            "Choose another --out; --init transfers the discrepancies that the run found."
        )
    _restore_agent(runner, state, is_resuming=True)
    assert state.resume is not None
    runner.history = state.resume.history
    runner.history.episodes = list(map(PlanningEpisode.from_json, runner.history.episodes))
    runner.reference_nodes = [reference.node for reference in state.reference_states]
    runner.graph_cache.model_step_count = state.resume.model_step_count
    runner.graph_cache.max_step_cost = state.resume.max_step_cost
    runner.rng.bit_generator.state = state.resume.rng_state


def _decode_state(runner: EpisodeRunner, document: Document) -> PlannerState:
    decoder = StateDecoder(runner.graph_cache, _list_model_members(runner.problem.model))
    state: PlannerState = decoder.decode_document(document)
    action_count = len(runner.graph_cache.actions)
    if state.action_count != action_count:
        raise InputError(
            f"The stored run's model had {state.action_count} actions, and this model has {action_count}."
        )
    return state


def _list_model_members(model: Any) -> list[Any]:
    """Return the members of the model's classes and of their modules, where state classes are defined."""
    classes = type(model).__mro__
    modules = filter(None, (sys.modules.get(base.__module__) for base in classes[:-1]))
    return [member for namespace in (*classes, *modules) for member in vars(namespace).values()]


def _has_same_goal(runner: EpisodeRunner, state: PlannerState) -> bool:
    """Compare evaluations of the reference states, since a model's own goal is not stored."""
    default_graph = runner.graph_cache.get_goal_graph(None)
    for reference in state.reference_states:
        if reference.node.graph is default_graph:
            is_terminal, heuristic = default_graph.model.evaluate_state(reference.state)
            if is_terminal != reference.is_terminal or not math.isclose(heuristic, reference.heuristic):
                return False
    return True


def _drop_value_tables(component_state: Any) -> Any:
    """Remove the values that are valid for a single goal."""
    match component_state:
        case SearcherState():
            return component_state._replace(table={}, kernel_targets=None)
        case ActionValueTableState():
            return component_state._replace(table={})
    return component_state


def _restore_agent(runner: EpisodeRunner, state: PlannerState, is_resuming: bool) -> None:
    for transition in state.discrepancies:
        runner.record_discrepancy(transition)
    for name, component in runner.agent.components.items():
        if name in state.components:
            component.restore_state(state.components[name], is_resuming)
