"""Fits every structure to one channel, and weighs them by their evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from headstart.dynamics.identification.initialization import search_channel
from headstart.dynamics.identification.optimizer import (
    Evaluation,
    minimize_cost,
    orthonormalize_rows,
    remove_span,
)
from headstart.dynamics.identification.prediction_error import OutputFit
from headstart.dynamics.identification.structures import (
    ABSENT,
    SECOND_ORDER,
    SIMPLE_STRUCTURES,
    STRUCTURES,
    ChannelParameters,
    list_initial_guesses,
    list_shorter_delays,
)
from headstart.dynamics.identification.uncertainty import (
    Candidate,
    compute_influence,
    estimate_variance_inflation,
)
from headstart.dynamics.transfer_function import FloatArray

# The cost of a parameter in the weights. It is below BIC's, so that richer structures stay plausible.
PARAMETER_PENALTY = 4.0
# The further cost of a channel's presence: a search over dead times and lags always finds something.
PRESENCE_PENALTY = 12.0
# A channel that causes this fraction of its output's variance matters to a controller.
SUBSTANTIAL_VARIANCE = 0.1
MIN_WEIGHT = 0.01
# A solution whose BIC is further than this from the best is not pursued.
MAX_BIC_DIFFERENCE = 25.0
# A channel with less evidence than this for its presence cannot tell complex structures apart.
MIN_COMPLEX_EVIDENCE = 60.0


@dataclass(frozen=True, eq=False)
class ChannelProblem:
    """The fit of one channel, with the rest of the model linearized and projected out.

    `extra_nuisances` holds further weighted derivatives of the prediction, as rows.
    """

    fit: OutputFit
    input_index: int
    extra_nuisances: Sequence[FloatArray] = ()

    @cached_property
    def nuisance_basis(self) -> FloatArray:
        blocks = [block for index, block in enumerate(self.fit.jacobian_blocks) if index != self.input_index]
        return orthonormalize_rows(np.vstack([*blocks, *self.extra_nuisances]))

    @cached_property
    def inflation(self) -> float:
        """How many times the likelihood overstates the evidence."""
        evaluation = self.evaluate_channel(self.fit.channels[self.input_index])
        jacobian = evaluation.compute_jacobian()
        return estimate_variance_inflation(jacobian, evaluation.residuals, self.fit.data.row_indices)

    def evaluate_channel(self, channel: ChannelParameters) -> Evaluation:
        fit, index = self.fit, self.input_index
        response = fit.simulate_channel(index, channel)
        weighted = fit.weight_increments(fit.load_increments + fit.responses[index] - response)
        residuals = remove_span(weighted, self.nuisance_basis)
        return Evaluation(
            float(residuals @ residuals),
            residuals,
            lambda: remove_span(fit.differentiate_channel(index, channel, response), self.nuisance_basis),
        )

    def optimize_channel(self, guess: ChannelParameters, max_iteration_count: int = 12) -> ChannelSolution:
        values, evaluation = minimize_cost(
            lambda values: self.evaluate_channel(guess.replace_values(values)),
            guess.values,
            guess.structure.bounds,
            max_iteration_count,
        )
        return ChannelSolution(guess.replace_values(values), evaluation, self.inflation)


@dataclass(frozen=True, eq=False)
class ChannelSolution:
    """A local optimum of a `ChannelProblem`."""

    channel: ChannelParameters
    evaluation: Evaluation
    inflation: float

    def compute_criterion(self, parameter_penalty: float) -> float:
        parameter_count = self.channel.structure.parameter_count
        penalty = parameter_penalty * parameter_count + PRESENCE_PENALTY * (parameter_count > 0)
        return self.evaluation.cost / self.inflation + penalty

    @property
    def bic(self) -> float:
        return self.compute_criterion(math.log(len(self.evaluation.residuals)))


def search_structures(problem: ChannelProblem) -> list[ChannelSolution]:
    """Return the best solution in each structure, and any distinct optimum at another dead time."""
    current = problem.fit.channels[problem.input_index]
    solutions = [problem.optimize_channel(current.convert_structure(ABSENT))]
    guesses = [search_channel(problem.fit, problem.input_index), current]
    bases = [problem.optimize_channel(guess) for guess in guesses if guess.structure != ABSENT]
    if not bases:
        return solutions
    best, *others = sorted(bases, key=lambda solution: solution.bic)
    solutions += [best, *(other for other in others if other.bic > best.bic + 1)]
    if best.bic > solutions[0].bic + PRESENCE_PENALTY:
        return solutions
    base = best.channel
    if base.structure != SECOND_ORDER:
        base = problem.optimize_channel(list_initial_guesses(base, SECOND_ORDER)[0]).channel
    for structure in STRUCTURES:
        best_bic = min(solution.bic for solution in solutions)
        is_weak = solutions[0].bic - best_bic < MIN_COMPLEX_EVIDENCE
        if structure == best.channel.structure or (is_weak and structure not in SIMPLE_STRUCTURES):
            continue
        trials = [problem.optimize_channel(guess, 2) for guess in list_initial_guesses(base, structure)]
        trial = min(trials, key=lambda trial: trial.bic)
        if trial.bic < best_bic + MAX_BIC_DIFFERENCE + 0.05 * (solutions[0].bic - best_bic):
            solutions.append(problem.optimize_channel(trial.channel))
    if solutions[0].bic - best.bic >= MIN_COMPLEX_EVIDENCE:
        solutions += [problem.optimize_channel(guess, 4) for guess in list_shorter_delays(base)]
    return solutions


def _compute_absence_penalty(problem: ChannelProblem, channel: ChannelParameters) -> float:
    """Cancel the penalties on presence if the data would have missed a substantial channel of this shape."""
    fit = problem.fit
    response = fit.simulate_channel(problem.input_index, channel)
    visible = remove_span(fit.weight_increments(response), problem.nuisance_basis)
    factor = (
        SUBSTANTIAL_VARIANCE * np.cumsum(fit.data.increments).var() / (np.cumsum(response).var() + 1e-150)
    )
    full_penalty = PRESENCE_PENALTY + 3 * PARAMETER_PENALTY
    return full_penalty / (1 + float(factor * visible @ visible) / problem.inflation / full_penalty)


def build_candidates(problem: ChannelProblem, solutions: Sequence[ChannelSolution]) -> tuple[Candidate, ...]:
    """Return the plausible solutions with their weights and uncertainty. The first has the best BIC."""
    solutions = sorted(solutions, key=lambda solution: solution.bic)
    criteria = np.array([solution.compute_criterion(PARAMETER_PENALTY) for solution in solutions])
    is_absent = np.array([solution.channel.structure == ABSENT for solution in solutions])
    if not is_absent.all():
        criteria += is_absent * _compute_absence_penalty(problem, solutions[np.argmin(is_absent)].channel)
    weights = np.exp((criteria.min() - criteria) / 2)
    weights[0] = 1.0
    total_weight = weights[weights >= MIN_WEIGHT].sum()
    return tuple(
        Candidate(
            solution.channel,
            float(weight / total_weight),
            compute_influence(solution.channel, problem.evaluate_channel, problem.fit.data.row_indices),
        )
        for solution, weight in zip(solutions, weights, strict=True)
        if weight >= MIN_WEIGHT
    )
