"""The JSON encoding of states and schema classes."""

import enum
import json
from dataclasses import dataclass
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

import headstart as hs
from headstart.search.states import make_hashable
from headstart.training.planning.history import PlanningHistory
from headstart.training.planning.state_codec import StateDecoder, StateEncoder
from support.worlds import create_detour_model, create_graph_cache


class Gear(enum.Enum):
    LOW, HIGH = 1, 2


class Pair(NamedTuple):
    left: object
    right: object


@dataclass(frozen=True, slots=True)
class Record:
    content: object


SCALARS = (
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary() | st.sampled_from(Gear)
)
STATES = st.recursive(
    SCALARS | st.frozensets(SCALARS),
    lambda children: (
        st.lists(children, max_size=3)
        | st.tuples(children, children)
        | st.dictionaries(st.text(), children, max_size=2)
        | st.builds(Pair, children, children)
        | st.builds(Record, children)
    ),
)


def create_decoder(*user_classes):
    return StateDecoder(create_graph_cache(create_detour_model(), 0), user_classes)


@given(STATES)
def test_state_survives_round_trip(state):
    document = json.loads(json.dumps(StateEncoder().encode_document(state)))
    decoded = create_decoder(Gear, Pair, Record).decode_document(document)
    assert (decoded, type(decoded)) == (state, type(state))
    assert hash(make_hashable(decoded)) == hash(make_hashable(state))


def test_unknown_user_class_is_rejected():
    with pytest.raises(hs.InputError, match="class Record"):
        create_decoder().decode_document(StateEncoder().encode_document(Record(1)))


def test_absent_field_takes_unshared_default():
    encoded = {"schema": "planning.history", "fields": {"real_step_count": 3}}
    first, second = create_decoder().decode_value([encoded, encoded])
    assert first == PlanningHistory(real_step_count=3)
    assert first.episodes is not second.episodes


@pytest.mark.parametrize(
    ("identifier", "pattern"), [("planning.transition", "'node'"), ("planning.unknown", "'planning.unknown'")]
)
def test_absent_required_field_or_unknown_schema_is_rejected(identifier, pattern):
    with pytest.raises(hs.InputError, match=pattern):
        create_decoder().decode_value({"schema": identifier, "fields": {}})
