"""Bounded Levenberg–Marquardt for tall problems with few parameters.

SciPy's `least_squares` decomposes the whole Jacobian at every step, which would cost more than the model.
Jacobians in this package are [parameter_count, sample_count], so that each derivative is contiguous.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from headstart.dynamics.transfer_function import FloatArray

# Costs are −2·log-likelihood, so a change below this is statistically meaningless.
COST_TOLERANCE = 0.1


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A cost, and weighted residuals whose sum of squares approximates it locally.

    `compute_jacobian` returns the derivatives of the negated residuals.
    """

    cost: float
    residuals: FloatArray
    compute_jacobian: Callable[[], FloatArray]


def solve_bounded_step(hessian: FloatArray, gradient: FloatArray, bounds: FloatArray) -> FloatArray:
    """Approximately minimize x'·hessian·x − 2·gradient·x for bounds[0] <= x <= bounds[1]."""
    step, is_free = np.zeros_like(gradient), np.ones(len(gradient), dtype=bool)
    while is_free.any():
        step[is_free] = 0
        step[is_free] = np.linalg.solve(hessian[is_free][:, is_free], (gradient - hessian @ step)[is_free])
        clipped = np.clip(step, *bounds)
        violations = abs(step - clipped) * np.sqrt(hessian.diagonal())
        if not violations.any():
            break
        index = np.argmax(violations)
        step[index], is_free[index] = clipped[index], False
    return step


def minimize_cost(
    evaluate: Callable[[FloatArray], Evaluation],
    parameters: FloatArray,
    bounds: FloatArray,
    max_iteration_count: int = 20,
) -> tuple[FloatArray, Evaluation]:
    """Return a local minimum within `bounds`, [2, parameter_count], and its evaluation."""
    parameters = np.clip(parameters, *bounds)
    current, damping = evaluate(parameters), 1e-4
    for _ in range(max_iteration_count if len(parameters) else 0):
        jacobian = current.compute_jacobian()
        hessian, gradient = jacobian @ jacobian.T, jacobian @ current.residuals
        scaling = np.diag(hessian.diagonal() + 1e-12)
        for _ in range(8):
            step = solve_bounded_step(hessian + damping * scaling, gradient, bounds - parameters)
            candidate = np.clip(parameters + step, *bounds)
            trial = evaluate(candidate)
            if trial.cost < current.cost + COST_TOLERANCE / 10:
                break
            damping = max(10 * damping, 1e-5)
        else:
            break
        improvement = current.cost - trial.cost
        parameters, current, damping = candidate, trial, max(damping / 10, 1e-9)
        if improvement < COST_TOLERANCE:
            break
    return parameters, current


def orthonormalize_rows(rows: FloatArray) -> FloatArray:
    """Return an orthonormal basis of the rows' span, without its numerically degenerate directions."""
    gram = rows @ rows.T
    norms = np.sqrt(gram.diagonal()) + 1e-150
    eigenvalues, eigenvectors = np.linalg.eigh(gram / norms / norms[:, None])
    is_kept = eigenvalues > 1e-11
    return np.asarray((eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).T / norms @ rows)


def remove_span(values: FloatArray, basis: FloatArray) -> FloatArray:
    """Return `values`, [..., sample_count], less their projection on the orthonormal rows of `basis`."""
    return np.asarray(values - (values @ basis.T) @ basis)


def solve_regression(regressors: FloatArray, target: FloatArray) -> FloatArray:
    """Return least-squares coefficients for `regressors`, [regressor_count, sample_count]."""
    gram = regressors @ regressors.T
    scaling = np.diag(1e-12 * gram.diagonal() + 1e-150)
    return np.asarray(np.linalg.solve(gram + scaling, regressors @ target))
