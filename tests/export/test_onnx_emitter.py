import jax
import jax.numpy as jnp
import numpy as np
import pytest

from headstart.export.graph import trace_function
from headstart.export.onnx_emitter import emit_model
from headstart.runtime.onnx_controller import create_session


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jax.nn.standardize(x) * x.sum() ** 2,
        lambda x: jax.nn.softmax(x.T, axis=0)[::2],
        lambda x: jnp.concatenate(jnp.split(x, [1], axis=1)[::-1], axis=1).min(0),
        lambda x: jnp.where(x[0, 0] != x, jnp.sqrt(abs(x)), jnp.ones(3)) + jnp.square(jnp.sin(x)),
        lambda x: jnp.ones(2),
        lambda x: jnp.stack([x, jnp.ones((2, 3)), -x], axis=1),
        lambda x: jnp.stack(jnp.unstack(x[0])[::-1]) + jnp.unstack(x, axis=0)[1],
        lambda x: jnp.tile(x, (2, 1, 3)),
        lambda x: jnp.concatenate(jnp.split(x, [0, 2], axis=1)[::-1], axis=1),
    ],
)
def test_onnx_model_matches_the_traced_function(function):
    x = np.random.default_rng(0).normal(size=(5, 2, 3)).astype(np.float32)
    model = emit_model(trace_function(lambda inputs: {"y": function(inputs["x"])}, {"x": x[0]}))
    (actual,) = create_session(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(actual, jax.vmap(function)(x), atol=1e-4)


def test_unsupported_primitive_is_traced_and_then_rejected_by_name():
    graph = trace_function(
        lambda inputs: {"y": jnp.arctan(inputs["x"]) + jnp.ones(2).sum()}, {"x": np.ones(2)}
    )
    assert [operation.primitive for operation in graph.operations] == ["atan", "add"]
    with pytest.raises(NotImplementedError, match="atan"):
        emit_model(graph)
