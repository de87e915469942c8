"""Stored files depend on declared identifiers and keys, never on Python names."""

import importlib
import json
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest

import headstart as hs
from headstart.core import schema
from headstart.storage.policy_file import encode_policy, read_policy
from headstart.training.checkpoint import Checkpoint, RunIdentity, StoredCheckpoint, write_checkpoint

SNAPSHOT_PATH = Path(__file__).parent.parent / "files/schemas.json"


class OldState(NamedTuple):
    weight: Any


class RenamedState(NamedTuple):
    kernel: Any
    bias: Any = np.float32(7)


class StateWithRequiredField(NamedTuple):
    weight: Any
    bias: Any


@pytest.fixture
def register_state():
    """Return a function that registers a class as "test.state", in place of the previous one."""

    def remove_schema():
        if registered := schema.SCHEMAS_BY_IDENTIFIER.pop("test.state", None):
            del schema.SCHEMAS_BY_CLASS[registered.python_class]

    def replace_schema(python_class, **keys):
        remove_schema()
        schema.register_schema("test.state", keys)(python_class)

    yield replace_schema
    remove_schema()


def test_schemas_match_the_snapshot():
    """A changed identifier or key breaks stored files. Add only new schemas and fields with defaults."""
    for module in pkgutil.walk_packages(hs.__path__, "headstart."):
        if "@register_schema" in Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8"):
            importlib.import_module(module.name)
    schemas = {
        identifier: [field.key + ("" if field.default is schema.REQUIRED else "?") for field in entry.fields]
        for identifier, entry in schema.SCHEMAS_BY_IDENTIFIER.items()
    }
    assert schemas == json.loads(SNAPSHOT_PATH.read_text())


def test_policy_file_survives_a_rename_and_a_new_field(register_state, tmp_path):
    register_state(OldState)
    (path := tmp_path / "policy").write_bytes(encode_policy(OldState(np.float32([1, 2])), {}))
    register_state(RenamedState, kernel="weight")
    state, _ = read_policy(path)
    assert (type(state), state.kernel.tolist(), state.bias) == (RenamedState, [1, 2], 7)


def test_policy_file_with_an_unknown_field_is_refused(register_state, tmp_path):
    register_state(StateWithRequiredField)
    (path := tmp_path / "policy").write_bytes(encode_policy(StateWithRequiredField(1, 2), {}))
    register_state(OldState)
    with pytest.raises(hs.InputError, match=r"test\.state\.bias"):
        read_policy(path)


def test_checkpoint_survives_a_rename_and_a_new_field_with_a_default(register_state, tmp_path):
    register_state(OldState)
    path = tmp_path / "checkpoint"
    write_checkpoint(path, Checkpoint(OldState(np.float32([1, 2]))), RunIdentity({"method": "bc"}), [])

    register_state(RenamedState, kernel="weight")
    state = StoredCheckpoint(path).restore_state(RenamedState(np.zeros(2, np.float32)))
    assert (state.kernel.tolist(), state.bias) == ([1, 2], 7)
    with pytest.raises(hs.InputError, match=r"/weight.*\(3,\).*\(2,\)"):
        StoredCheckpoint(path).restore_state(RenamedState(np.zeros(3, np.float32)))

    register_state(StateWithRequiredField)
    with pytest.raises(hs.InputError, match="/bias"):
        StoredCheckpoint(path).restore_state(StateWithRequiredField(np.zeros(2), np.zeros(())))
