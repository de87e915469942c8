"""Learned dynamics corrections, against hand-computed results."""

import numpy as np
import pytest

from headstart.search.config import ValueNetworkConfig
from headstart.search.corrections import DynamicsConfig, NeuralCorrection, NonparametricCorrection
from headstart.search.graph import SearchTransition
from support.worlds import PlanarModel, create_graph_cache


def add_drifting_transitions(cache, correction):
    get_node = cache.start_node.graph.get_node
    for position, error in ([5.0, 5], [0.3, 0.4]), ([5.0, 5.5], [0.6, 0.8]):
        predicted = get_node(np.add(position, [1, 0]))
        observed = get_node(predicted.projection + error)
        correction.add_transition(SearchTransition(get_node(np.array(position)), 0, 1.0, observed, predicted))


def test_neighbor_correction_averages_errors_of_same_action_within_radius():
    cache = create_graph_cache(PlanarModel(), np.array([5.0, 5]))
    correction = NonparametricCorrection(cache, radius=1)
    add_drifting_transitions(cache, correction)
    errors = correction.predict_errors(np.array([[5, 5.2], [5, 4.2], [1, 1]]))
    np.testing.assert_allclose(errors[:, 0], [[0.45, 0.6], [0.3, 0.4], [0, 0]])
    assert not errors[:, 1:].any()
    _, _, child = correction.compute_corrected_edges([cache.start_node])[0][0]
    np.testing.assert_allclose(child.state, [6.45, 5.6])


@pytest.mark.parametrize(("loss", "expected"), [("norm", (0.5 + 1) / 2), ("squared", (0.25 + 1) / 2)])
def test_first_neural_correction_loss_matches_hand_computed_value(loss, expected):
    cache = create_graph_cache(PlanarModel(), np.array([5.0, 5]))
    config = DynamicsConfig(dynamics_loss=loss, dynamics_batch_size=2000)
    correction = NeuralCorrection(cache, config, ValueNetworkConfig(), np.random.default_rng(0))
    add_drifting_transitions(cache, correction)
    correction.run_updates(1)
    assert correction.loss == pytest.approx(expected, rel=0.04)
