"""Cost-to-go estimates of the form heuristic + learned residual."""

from collections.abc import Callable, Sequence

import numpy as np

from headstart.networks.regressor import FloatArray, Regressor
from headstart.search.graph import Node, SearchTransition, stack_features, stack_projections
from headstart.search.kernel_regression import MAX_KERNEL_POINTS, KernelRegression

type ValueResidual = NetworkResidual | KernelResidual


class NetworkResidual:
    """A residual that a network predicts from the nodes' features."""

    def __init__(self, network: Regressor) -> None:
        self.network = network

    def __call__(self, nodes: Sequence[Node], use_target_network: bool) -> FloatArray:
        """Return one residual per node: the minimum over heads, if the network has one per action."""
        return self.network(stack_features(nodes), use_target_network).min((1, 2))

    def fit_targets(self, nodes: Sequence[Node], targets: FloatArray) -> float:
        """Take one gradient step, and return the loss."""
        return self.network.fit_batch(stack_features(nodes), 0, targets[:, None])


class KernelResidual:
    """A kernel regression on the projections of the most recently fitted nodes, all under one goal.

    Attributes:
        targets: The latest target of each of those nodes.
    """

    def __init__(self, width: float, ridge: float) -> None:
        self._width, self._ridge = width, ridge
        self.targets: dict[Node, float] = {}
        self._regression: KernelRegression | None = None

    def __call__(self, nodes: Sequence[Node], use_target_network: bool) -> FloatArray:
        """Return one residual per node, or zeros under another goal. There is no target network."""
        if not self.targets or nodes[0].graph is not next(iter(self.targets)).graph:
            return np.zeros(len(nodes))
        if self._regression is None:
            points, targets = stack_projections(self.targets), np.array(list(self.targets.values()))
            self._regression = KernelRegression(points, targets, self._width, self._ridge)
        return self._regression(stack_projections(nodes))

    def fit_targets(self, nodes: Sequence[Node], targets: FloatArray) -> float:
        """Add the targets, and return the mean squared error from before they were added."""
        if not nodes:
            return 0.0
        loss = np.mean((self(nodes, False) - targets) ** 2)
        new_targets = dict(zip(nodes, targets, strict=True))
        retained_targets = [
            (node, target)
            for node, target in self.targets.items()
            if node not in new_targets and node.graph is nodes[0].graph
        ]
        self.set_targets(dict([*retained_targets, *new_targets.items()][-MAX_KERNEL_POINTS:]))
        return float(loss)

    def set_targets(self, targets: dict[Node, float]) -> None:
        self.targets, self._regression = targets, None


def stack_heuristics(nodes: Sequence[Node]) -> FloatArray:
    """Return the heuristics with shape (node, 1): an action-value prior that is equal for all actions."""
    return np.array([[node.heuristic] for node in nodes])


class ActionValueFunction:
    """Q(state, action) = prior + network residual, as a cost. An infinite prior forbids the action.

    `compute_prior` returns shape (node, action) or (node, 1). `network` has one head per action.
    """

    def __init__(self, network: Regressor, compute_prior: Callable[[Sequence[Node]], FloatArray]) -> None:
        self.network, self._compute_prior = network, compute_prior

    def __call__(self, nodes: Sequence[Node], use_target_network: bool = False) -> FloatArray:
        """Return the action values, of shape (node, action)."""
        return self._compute_prior(nodes) + self.network(stack_features(nodes), use_target_network)[..., 0]

    def compute_double_q_targets(self, transitions: Sequence[SearchTransition]) -> FloatArray:
        """Return cost + Q_target(next state, argmin Q(next state, .)), clipped below at 0."""
        next_nodes = [transition.next_node for transition in transitions]
        next_values = np.zeros(len(transitions))
        if nonterminal_nodes := [node for node in next_nodes if not node.is_terminal]:
            target_values = self(nonterminal_nodes, use_target_network=True)
            greedy_actions = self(nonterminal_nodes).argmin(1)
            is_nonterminal = np.array([not node.is_terminal for node in next_nodes])
            next_values[is_nonterminal] = target_values[np.arange(len(nonterminal_nodes)), greedy_actions]
        return np.maximum(np.array([transition.cost for transition in transitions]) + next_values, 0)

    def fit_targets(
        self, transitions: Sequence[SearchTransition], targets: FloatArray, max_residual: float
    ) -> float:
        """Take one gradient step toward min(targets - prior, max_residual), and return the loss."""
        nodes = [transition.node for transition in transitions]
        actions = [transition.action for transition in transitions]
        prior_table = self._compute_prior(nodes) if transitions else np.zeros((0, 1))
        columns = np.minimum(actions, prior_table.shape[1] - 1).astype(int)
        priors = prior_table[np.arange(len(transitions)), columns]
        residuals = np.subtract(targets, priors, out=np.zeros(len(transitions)), where=priors < np.inf)
        clipped_residuals = np.minimum(residuals, max_residual)
        return self.network.fit_batch(stack_features(nodes), actions, clipped_residuals[:, None])
