import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import headstart as hs


@given(st.floats(-1e6, 1e6), st.floats(1, 1e6), st.floats(-3, 3, width=32))
def test_decoded_box_action_is_within_the_exact_bounds_and_encodes_back(low, width, encoded):
    space = hs.Box(low, low + width)
    action = space.decode_action(np.float32([encoded]))
    assert low <= float(action[0]) <= low + width
    tolerance = 1e-6 * (1 + abs(low) / width)
    assert space.encode_action(action)[0] == pytest.approx(np.clip(encoded, -1, 1), abs=tolerance)


@given(st.lists(st.integers(-1000, 1000), min_size=1))
def test_choice_ids_round_trip_through_indices_and_features(ids):
    space = hs.Choice(ids)
    indices = space.encode_action(np.array(ids))
    assert space.decode_action(indices).tolist() == ids
    assert space.decode_features(space.compute_features(indices))[:, 0].tolist() == ids
