import jax.numpy as jnp
import numpy as np
import pytest

import headstart as hs
from headstart.core.expressions import Expression
from headstart.core.names import get_column_index

ROW = {"T1": np.array([10.0, 30, 60]), "flow rate": np.array([1.0, 2, 3])}


def parse_expression(text):
    return Expression.parse_text(
        text, lambda name: list(ROW)[get_column_index(name, list(ROW), "--reward")], "--reward"
    )


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.parametrize(
    ("text", "expected", "is_differentiable"),
    [
        ("-abs(t1 - 45) - 0.5 * `flow rate`", [-35.5, -16, -16.5], True),
        ("max(T1, 20, 25) / 5 + `flow rate` ** 2", [6, 10, 21], True),
        ("20 < T1 < 55", [0, 1, 0], False),
        ("-(T1 > 20) - (T1 > 40)", [0, -1, -2], False),
        ("T1 < 20 or not `flow rate` < 3", [1, 0, 1], False),
        ("1 if T1 == 30 else cos(pi)", [-1, 1, -1], False),
        ("60 / T1", [6, 2, 1], False),
        ("sqrt(T1 ** 2)", [10, 30, 60], False),
    ],
)
def test_expression_gives_the_expected_values(text, expected, is_differentiable, xp):
    np.testing.assert_allclose(parse_expression(text).compute_value(ROW, xp), expected, rtol=1e-6)
    assert parse_expression(text).is_differentiable is is_differentiable


@pytest.mark.parametrize(
    "text",
    [
        "open('f')", "T1.real", "T1[0]", "'text'", "lambda: 1", "sum(T1)", "min(T1)", "abs(x=T1)", "T1 in T1",
        "", "T2", "1+" * 2000 + "1", "-" * 500 + "1", "9" * 400, "T1\0",
    ],
    ids=lambda text: repr(text[:12]),
)  # fmt: skip
def test_unsupported_syntax_is_refused(text):
    with pytest.raises(hs.InputError, match="--reward"):
        parse_expression(text)
