"""Optimization of the PID loops of one pairing, under robustness and noise constraints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import scipy

from headstart.algorithms.pid.frequency_response import compute_plant_responses, create_nyquist_contour
from headstart.algorithms.pid.margins import SensitivityAnalysis, analyze_sensitivity
from headstart.algorithms.pid.pairing import Pairing
from headstart.algorithms.pid.tuning import Feedforward, PIDLoop, PIDTuning
from headstart.dynamics.identification.linear_model import LinearPlantModel
from headstart.dynamics.transfer_function import FloatArray

CONTOUR_POINT_COUNT = 120
BAND_COUNT = 12  # each frequency band is a constraint of its own, so that two sensitivity peaks stay smooth
CONSTRAINT_TOLERANCE = 2e-3
# The least favorable models may exceed the sensitivity limit by a factor, so that drawing more models
# finds rare hazards without making every design more sluggish.
OUTLIER_FRACTION, OUTLIER_LIMIT_FACTOR = 0.05, 1.3
# Noise travel at its limit costs this fraction of the error, so that none is spent on a negligible gain.
NOISE_TRAVEL_COST = 0.03
UNSTABLE_COST = 1e3  # makes the line search retreat; the replayed cost means nothing for an unstable loop
COST_TOLERANCE = 3e-5  # for one loop; it is looser for several, whose iterations cost more
MAX_ITERATION_COUNT = 40
MAX_ACTIVE_SET_UPDATES = 6

# A loop's variables, in units of its critical frequency and the plant's gain at that frequency:
# log kc, log(kc / ti), td, log filter_time and the setpoint weight.
LOOP_LOWER_BOUNDS = -12.0, -24.0, 0.0, -4.0, 0.0
LOOP_UPPER_BOUNDS = 2.0, 1.0, 3.0, 1.0, 1.0
LOOP_START = -0.7, -2.2, 0.2, -1.0, 0.7
MIN_INTEGRAL_STEPS = 0.25  # ti, in periods
MAX_DECOUPLING = 3.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """A tuning with its variables, its log cost and its largest constraint violation (0 if feasible)."""

    tuning: PIDTuning
    variables: FloatArray
    cost: float
    violation: float

    @property
    def rank(self) -> tuple[float, float]:
        return self.violation, self.cost


class FeedbackOptimizer:
    """Minimizes the logarithm of a cost by sequential quadratic programming.

    Args:
        models: The constraints hold on all of them. The first gives the scales and the noise travel.
        frequencies: The critical frequency of each loop, in rad/s.
        max_noise_travel: The limit on the mean |action change| per step that sensor noise causes.
    """

    def __init__(
        self,
        models: Sequence[LinearPlantModel],
        pairing: Pairing,
        frequencies: FloatArray,
        compute_cost: Callable[[PIDTuning], float],
        *,
        max_sensitivity: float,
        max_noise_travel: FloatArray,
        action_spans: FloatArray,
    ) -> None:
        self._model, self._pairing, self._frequencies = models[0], pairing, frequencies
        self._compute_cost = compute_cost
        self._spans = [float(action_spans[action]) for _, action in pairing]
        self._max_sensitivity, self._max_noise_travel = max_sensitivity, max_noise_travel
        channels = [self._model.action_channels[output][action] for output, action in pairing]
        self._gains = [
            float(np.sign(channel.gain) * abs(channel.compute_frequency_response(frequency)))
            for channel, frequency in zip(channels, frequencies, strict=True)
        ]
        self._contour = create_nyquist_contour(models, CONTOUR_POINT_COUNT)
        self._responses = compute_plant_responses(models, self._contour)
        self._band_starts = np.linspace(0, len(self._contour), BAND_COUNT, endpoint=False).astype(int)
        self._active_models = [0]
        self._feedforwards: tuple[Feedforward, ...] = ()
        # Trapezoidal weights that turn |C·S|² into the variance of the action's change per step.
        angles = self._contour.imag * self._model.period
        deviations = [self._model.noise_models[output].measurement_deviation for output, _ in pairing]
        self._noise_weights = np.outer(
            np.gradient(angles) / np.pi * (2 - 2 * np.cos(angles)), np.square(deviations)
        )
        self._noise_weights[-1] /= 2

    def optimize_loops(self, has_derivative: bool) -> Candidate:
        """Return the best PID loops, or PI loops without `has_derivative`."""
        start = np.tile(LOOP_START, (len(self._pairing), 1))
        start[:, 2] *= has_derivative
        # Lower kc and raise ti together, which also suits an integrating plant, until the constraints hold.
        ladder = []
        for step in range(10):
            ladder.append(self._evaluate_variables((start - 0.6 * step * np.array([1, 2, 0, 0, 0])).ravel()))
            if not ladder[-1].violation:
                break
        return self._optimize_variables(min(ladder, key=lambda candidate: candidate.rank), has_derivative)

    def remove_derivative(self, candidate: Candidate) -> Candidate:
        """Return the best PI loops near `candidate`, which has no decoupler."""
        variables = candidate.variables.reshape(len(self._pairing), -1) * [1, 1, 0, 1, 1] - [
            0.3,
            0.4,
            0,
            0,
            0,
        ]
        return self._optimize_variables(self._evaluate_variables(variables.ravel()), has_derivative=False)

    def add_decoupler(self, candidate: Candidate) -> Candidate:
        """Return the best loops with a static decoupler, starting from `candidate`, which has none."""
        count = len(self._pairing)
        variables = np.r_[candidate.variables, np.zeros(count * (count - 1))]
        return self._optimize_variables(
            replace(candidate, variables=variables), candidate.tuning.has_derivative
        )

    def add_feedforwards(self, candidate: Candidate, feedforwards: tuple[Feedforward, ...]) -> Candidate:
        """Return `candidate` with `feedforwards`, and its loops tuned for the errors that those leave."""
        self._feedforwards = feedforwards
        return self._optimize_variables(
            self._evaluate_variables(candidate.variables), candidate.tuning.has_derivative
        )

    def _optimize_variables(self, start: Candidate, has_derivative: bool) -> Candidate:
        """Constrain only the models that have been found to violate the limit, and add to them as needed."""
        count, best, variables, is_stable = len(self._pairing), start, start.variables, True
        decoupling = np.full(len(variables) - 5 * count, MAX_DECOUPLING)
        lower = np.r_[np.tile(LOOP_LOWER_BOUNDS, count), -decoupling]
        upper = np.r_[np.tile(LOOP_UPPER_BOUNDS, count), decoupling]
        if not has_derivative:
            for index in (2, 3):
                columns = slice(index, 5 * count, 5)
                lower[columns] = upper[columns] = variables[columns]
        for _ in range(MAX_ACTIVE_SET_UPDATES):
            required = self._activate_worst_model(variables)
            variables = self._solve_subproblem(
                variables if is_stable else best.variables, lower, upper, required
            )
            candidate = self._evaluate_variables(variables)
            best = min(best, candidate, key=lambda candidate: candidate.rank)
            if not candidate.violation:
                return best
            is_stable = candidate.cost < UNSTABLE_COST
        # Not converged: take the feasible point that is nearest on the line back to the start.
        fractions = 0.02, 0.05, 0.1, 0.2, 0.5
        retreats = [
            self._evaluate_variables(variables + step * (start.variables - variables)) for step in fractions
        ]
        return min(best, *retreats, key=lambda candidate: candidate.rank)

    def _solve_subproblem(
        self, start: FloatArray, lower: FloatArray, upper: FloatArray, required: FloatArray
    ) -> FloatArray:
        responses = self._responses[self._active_models]

        @lru_cache(maxsize=2 * len(start) + 2)
        def evaluate_point(key: bytes) -> tuple[float, FloatArray]:
            tuning = self._build_tuning(np.frombuffer(key))
            return self._compute_cost_and_slacks(
                tuning, analyze_sensitivity(tuning, responses, self._contour), required
            )

        result = scipy.optimize.minimize(
            lambda variables: evaluate_point(variables.tobytes())[0],
            np.clip(start, lower, upper),
            method="SLSQP",
            bounds=np.c_[lower, upper],
            constraints={"type": "ineq", "fun": lambda variables: evaluate_point(variables.tobytes())[1]},
            options={
                "maxiter": MAX_ITERATION_COUNT,
                "ftol": COST_TOLERANCE * len(self._pairing) ** 2,
                "eps": 1e-4,
            },
        )
        return np.asarray(result.x)

    def _activate_worst_model(self, variables: FloatArray) -> FloatArray:
        """Add the model with the least slack to the active set, and return the set's required distances."""
        analysis = analyze_sensitivity(self._build_tuning(variables), self._responses, self._contour)
        required = self._compute_required_distances(analysis)
        worst = int((self._compute_distances(analysis) - required).min(axis=1).argmin())
        if worst not in self._active_models:
            self._active_models.append(worst)
        return required[self._active_models]

    def _evaluate_variables(self, variables: FloatArray) -> Candidate:
        tuning = self._build_tuning(variables)
        analysis = analyze_sensitivity(tuning, self._responses, self._contour)
        cost, slacks = self._compute_cost_and_slacks(
            tuning, analysis, self._compute_required_distances(analysis)
        )
        violation = max(-float(slacks.min()) - CONSTRAINT_TOLERANCE, 0.0)
        return Candidate(tuning=tuning, variables=variables, cost=cost, violation=violation)

    def _compute_cost_and_slacks(
        self, tuning: PIDTuning, analysis: SensitivityAnalysis, required_distances: FloatArray
    ) -> tuple[float, FloatArray]:
        noise_gains = abs(analysis.feedback @ analysis.sensitivity[0]) ** 2
        variances = np.einsum("fal,fl->a", noise_gains, self._noise_weights)
        relative_travel = np.sqrt(2 / np.pi * variances) / self._max_noise_travel
        slacks = np.append(
            self._compute_distances(analysis) - required_distances, np.log(2 / (1 + relative_travel))
        )
        if not analysis.is_stable.all():
            return UNSTABLE_COST, slacks
        return self._compute_cost(tuning) + NOISE_TRAVEL_COST * float(relative_travel.mean()), slacks

    def _compute_required_distances(self, analysis: SensitivityAnalysis) -> FloatArray:
        """Return 1 / the sensitivity limit of each model, [model, 1]. Outliers get a looser limit."""
        distances = self._compute_distances(analysis).min(axis=1)
        required = np.full((len(distances), 1), 1 / self._max_sensitivity)
        required[1 + np.argsort(distances[1:])[: int(OUTLIER_FRACTION * len(distances))]] /= (
            OUTLIER_LIMIT_FACTOR
        )
        return required

    def _compute_distances(self, analysis: SensitivityAnalysis) -> FloatArray:
        """Return 1 / peak sensitivity, [model, band]. It passes through 0 as a loop becomes unstable."""
        distances = 1 / np.maximum.reduceat(analysis.magnitudes, self._band_starts, axis=1)
        is_negated = ~analysis.is_stable[:, None] & (distances == distances.min(axis=1, keepdims=True))
        return np.where(is_negated, -distances, distances)

    def _build_tuning(self, variables: FloatArray) -> PIDTuning:
        count, loops = len(self._pairing), []
        factors = variables[5 * count :].reshape(count, -1).tolist()
        for index, (log_kc, log_ki, td, log_filter_time, weight) in enumerate(
            variables[: 5 * count].reshape(count, 5)
        ):
            frequency, gain = self._frequencies[index], self._gains[index]
            # Nearly pure integral control would get a Kc and a Ti that no control system accepts.
            log_kc = max(log_kc, log_ki + np.log(MIN_INTEGRAL_STEPS * self._model.period * frequency))
            others = [other for other in range(count) if other != index]
            decoupling = zip(others, factors[index], strict=False)
            loops.append(
                PIDLoop(
                    output_index=self._pairing[index][0],
                    action_index=self._pairing[index][1],
                    kc=float(np.exp(log_kc) / gain),
                    ti=float(np.exp(log_kc - log_ki) / frequency),
                    td=float(td / frequency) if td > 1e-9 else 0.0,
                    filter_time=float(np.exp(log_filter_time) / frequency) if td > 1e-9 else 0.0,
                    proportional_weight=float(weight),
                    decoupling=tuple(
                        (self._pairing[other][1], factor * self._spans[other] / self._spans[index])
                        for other, factor in decoupling
                    ),
                )
            )
        return PIDTuning(
            period=self._model.period,
            action_count=len(self._max_noise_travel),
            loops=tuple(loops),
            feedforwards=self._feedforwards,
        )
