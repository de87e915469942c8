"""Learned corrections of the model's dynamics: the error of the next projection, per action."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, final

import numpy as np
import scipy

from headstart.core.config import Config, declare_option
from headstart.core.schema import register_schema
from headstart.networks.regressor import FloatArray, RegressorState
from headstart.search.config import ValueNetworkConfig
from headstart.search.graph import Edge, GraphCache, Node, SearchTransition, stack_projections
from headstart.search.kernel_regression import KernelRegression

# Both in typical step lengths.
MIN_CORRECTION = 0.05  # below it, the model's own successor is used, which is already cached
MIN_DISPLACEMENT = 0.25  # a shorter corrected step is a self-loop, or a search would pass through walls


class DynamicsConfig(Config):
    """The network that learns the dynamics, or the model's error in them."""

    hidden_sizes: tuple[int, ...] = declare_option(
        (64, 64), "Hidden layer sizes of the dynamics network.", key="dynamics_hidden", at_least=1
    )
    learning_rate: float = declare_option(
        3e-3, "Learning rate of the dynamics network.", key="dynamics_learning_rate", above=0
    )
    weight_decay: float = declare_option(
        0.0, "L2 weight decay of the dynamics network.", key="dynamics_weight_decay", at_least=0
    )
    batch_size: int = declare_option(
        128, "Real transitions per update of the dynamics network.", key="dynamics_batch_size", at_least=1
    )
    loss: Literal["norm", "squared"] = declare_option(
        "norm",
        "Loss of the dynamics network: the error's Euclidean norm, or its square.",
        key="dynamics_loss",
    )


@register_schema("planning.error_sample")
class ErrorSample(NamedTuple):
    projection: FloatArray  # of the state before the step
    action: int
    error: FloatArray  # the observed next projection minus the predicted one


@register_schema("planning.correction_state")
class CorrectionState(NamedTuple):
    samples: list[ErrorSample]
    network: RegressorState | None = None


class DynamicsCorrection(ABC):
    """A regression of the model's error. It predicts zero until it has seen a transition."""

    def __init__(self, graph_cache: GraphCache) -> None:
        graph_cache.model.require_methods("a learned dynamics correction", "project", "with_projection")
        self._graph_cache, self._step_length = graph_cache, graph_cache.typical_step_length
        self._samples: list[ErrorSample] = []
        self.loss = math.nan  # of the latest gradient step

    @abstractmethod
    def predict_errors(self, points: FloatArray) -> FloatArray:
        """Map projections of shape (point, coordinate) to errors of shape (point, action, coordinate)."""

    @abstractmethod
    def run_updates(self, update_count: int) -> None:
        """Train on the transitions that have been added."""

    def add_transition(self, transition: SearchTransition) -> None:
        error = transition.next_node.projection - transition.predicted_node.projection
        self._samples.append(ErrorSample(transition.node.projection, transition.action, error))

    def compute_corrected_edges(self, nodes: Sequence[Node]) -> list[list[Edge]]:
        """Return the model's edges with corrected successors, and their costs and goal tests recomputed."""
        graph_cache = self._graph_cache
        edge_lists = [list(edges) for edges in graph_cache.expand_nodes(nodes)]
        errors = self.predict_errors(stack_projections(nodes))
        is_significant = np.linalg.norm(errors, axis=-1) > MIN_CORRECTION * self._step_length
        for node_index, action_index in np.argwhere(is_significant).tolist():
            action, cost, child = edge_lists[node_index][action_index]
            if cost == math.inf:
                continue
            node, projection = nodes[node_index], child.projection + errors[node_index, action]
            if math.dist(projection, node.projection) < MIN_DISPLACEMENT * self._step_length:
                child = node
            else:
                child = graph_cache.get_node_at_projection(child, projection)
            edge_lists[node_index][action] = action, graph_cache.compute_cost(node, action, child), child
        return edge_lists

    def get_state(self) -> CorrectionState:
        return CorrectionState(self._samples)

    def restore_state(self, state: CorrectionState, is_resuming: bool) -> None:
        self._samples = state.samples


@final
class NonparametricCorrection(DynamicsCorrection):
    """Per action, the mean error within `radius`, or the mean of a Gaussian process.

    Args:
        radius: Also the length scale of the Gaussian process. Default: a typical step, or half of one
            for discrete states.
        noise_variance: Selects the Gaussian process. It is relative to the variance of the errors.
    """

    def __init__(
        self, graph_cache: GraphCache, radius: float | None, noise_variance: float | None = None
    ) -> None:
        super().__init__(graph_cache)
        self._radius = radius or self._step_length / (1 if graph_cache.is_continuous else 2)
        self._noise_variance = noise_variance
        self._predictors: dict[int, Callable[[FloatArray], Any] | None] = {}  # by action

    def add_transition(self, transition: SearchTransition) -> None:
        super().add_transition(transition)
        self._predictors.pop(transition.action, None)

    def run_updates(self, update_count: int) -> None:
        """Do nothing: `predict_errors` fits on demand."""

    def predict_errors(self, points: FloatArray) -> FloatArray:
        errors = np.zeros((len(points), len(self._graph_cache.actions), points.shape[1]))
        for action in range(errors.shape[1]):
            if action not in self._predictors:
                self._predictors[action] = self._fit_predictor(action)
            if predictor := self._predictors[action]:
                errors[:, action] = predictor(points)
        return errors

    def _fit_predictor(self, action: int) -> Callable[[FloatArray], Any] | None:
        samples = [sample for sample in self._samples if sample.action == action]
        if not samples:
            return None
        projections = np.array([sample.projection for sample in samples])
        errors = np.array([sample.error for sample in samples])
        if self._noise_variance is not None:
            return KernelRegression(projections, errors, math.sqrt(2) * self._radius, self._noise_variance)
        tree, zero_error = scipy.spatial.KDTree(projections), np.zeros(errors.shape[1])
        return lambda points: [
            errors[neighbors].mean(0) if neighbors else zero_error
            for neighbors in tree.query_ball_point(points, self._radius)
        ]


@final
class NeuralCorrection(DynamicsCorrection):
    """A network with one head per action.

    It takes its activation, its input normalization and the remaining Adam options from `value_config`.
    """

    def __init__(
        self,
        graph_cache: GraphCache,
        config: DynamicsConfig,
        value_config: ValueNetworkConfig,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(graph_cache)
        self._config, self._rng = config, rng
        projection_size = len(graph_cache.start_node.projection)
        self.network = value_config.create_regressor(
            layer_sizes=(projection_size, *config.hidden_sizes, projection_size),
            head_count=len(graph_cache.actions),
            output_scale=self._step_length,
            optimizer=value_config.optimizer.replace_options(
                optimiser="adam", weight_decay=config.weight_decay
            ),
            learning_rate=config.learning_rate,
            rng=rng,
        )

    def predict_errors(self, points: FloatArray) -> FloatArray:
        return self.network(points)

    def run_updates(self, update_count: int) -> None:
        # An empty batch still joins the other processes in their update.
        batch_size = self._config.batch_size if self._samples else 0
        for _ in range(update_count):
            indices = (len(self._samples) * self._rng.random(batch_size)).astype(int)
            batch = [self._samples[index] for index in indices]
            self.loss = self.network.fit_batch(
                np.array([sample.projection for sample in batch]),
                np.array([sample.action for sample in batch]),
                np.array([sample.error for sample in batch]),
                is_squared=self._config.loss == "squared",
            )

    def get_state(self) -> CorrectionState:
        return CorrectionState(self._samples, self.network.get_state())

    def restore_state(self, state: CorrectionState, is_resuming: bool) -> None:
        super().restore_state(state, is_resuming)
        if state.network is not None:
            self.network.restore_state(state.network, is_resuming)
