"""The checks of a closed-loop evaluation, with their findings in engineering units."""

from headstart.algorithms.pid.problem import MAX_MODELED_OUTPUTS, ControlProblem
from headstart.evaluation.checks import Check, CheckName, create_not_run_check
from headstart.evaluation.closed_loop.results import Cause, ClosedLoopVerdict, Performance, Stability

ASSUMPTIONS = (
    "This assumes that the plant still behaves as it did in the log, within the same ranges, and that the "
    "actuators follow as fast as they are told to. If they can't, give --max-change."
)
NOTABLE_TRAVEL_RATIO = 2.0
KEEP_ADVICE = "Keep the present controller."
SETPOINT_STEP_ADVICE = "Log more setpoint steps, and hold each until the loop settles."
UNCOPYABLE_CONTROLLER_CHECK = create_not_run_check(
    CheckName.STABILITY,
    "The stability test needs one copy of the controller for each plant model, and it can't be copied.",
    "Give an instance of a class that copy.deepcopy can copy.",
)
UNMODELED_OBSERVATION_CHECK = create_not_run_check(
    CheckName.STABILITY,
    f"The stability test needs a model of each observation, and models at most {MAX_MODELED_OUTPUTS}.",
    "Give fewer --obs, or train pi.",
)

# The finding and the next step for each cause that the comparison with the log decides.
_IMPROVEMENT_TEXTS = {
    Cause.NO_BASELINE: (
        "Too few rows are in automatic mode to compare with the present controller.",
        "Log a longer period in automatic mode.",
    ),
    Cause.HIGHER_COST: ("The new controller has a higher cost than the present one.", KEEP_ADVICE),
    Cause.NO_GAIN: ("The present controller is about as good as the new one.", KEEP_ADVICE),
    Cause.UNCERTAIN_GAIN: ("The improvement is not significant.", SETPOINT_STEP_ADVICE),
    Cause.OUTPUT_DEGRADED: (
        "The total error falls, but that of one controlled observation may rise by over 5%.",
        "If that trade-off is acceptable, state it as a weighted sum with --reward.",
    ),
    Cause.LIMIT_VIOLATED: (
        "The new controller breaks a --limit in simulation, where the log kept it.",
        "Lower --max-sensitivity, or move the setpoint away from the limit.",
    ),
    Cause.LOWER_COST: ("The improvement is significant.", ""),
}


def check_identification(problem: ControlProblem) -> Check:
    if not problem.has_enough_rows:
        finding = "The log is too short or too fragmented to identify the plant."
        return Check(CheckName.IDENTIFICATION, False, finding, "Log several hundred consecutive steps.")
    tests, names = problem.identification.proposed_tests, problem.roles.action_names
    if not tests:
        return Check(CheckName.IDENTIFICATION, True, "The log determines the effect of every action.")
    unit = "s" if problem.log.period else "steps"
    sizes = [min(test.step_size, problem.limits.span[test.action_index] / 2) for test in tests]
    steps = [
        f"step {names[test.action_index]!r} up and down by {size:.3g}, {test.step_count} times, "
        f"holding each step for {test.step_duration:.0f} {unit}"
        for test, size in zip(tests, sizes, strict=True)
    ]
    return Check(
        CheckName.IDENTIFICATION,
        False,
        f"The log does not determine the effect of {', '.join(repr(names[t.action_index]) for t in tests)}.",
        f"Log more and larger setpoint steps, or run this test in manual mode: {'; then '.join(steps)}.",
    )


def check_closed_loop(result: ClosedLoopVerdict, problem: ControlProblem) -> list[Check]:
    """Return the stability check and, if that passes, the check of the improvement."""
    stability = _check_stability(result.stability, result.cause)
    if not stability.passed:
        return [stability]
    finding, next_step = _IMPROVEMENT_TEXTS[result.cause]
    names = problem.roles.action_names
    stiction_actions = [
        names[item.action_index] for item in problem.diagnostics.actuators if item.has_stiction
    ]
    if stiction_actions and result.cause is not Cause.LOWER_COST:
        next_step += (
            f" Repair the valve of {stiction_actions[0]!r}: it sticks, and retuning does not fix that."
        )
    return [stability, Check(CheckName.IMPROVEMENT, result.cause is Cause.LOWER_COST, finding, next_step)]


def describe_comparison(performance: Performance, problem: ControlProblem) -> str:
    clauses = [
        f"of {problem.roles.output_names[index]!r} is {error.old.value:.3g} in the log, and is estimated at "
        f"{error.new.value:.3g} ({max(error.new.lower, 0):.3g} to {error.new.upper:.3g})"
        for index, error in performance.errors.items()
    ]
    text = f"The mean absolute error {'; that '.join(clauses)}."
    if (ratio := performance.cost.ratio) is not None:
        text += (
            f" The cost changes by {ratio.value - 1:+.0%} ({ratio.lower - 1:+.0%} to {ratio.upper - 1:+.0%})."
        )
    for name, travel in zip(problem.roles.action_names, performance.travels, strict=True):
        if travel.ratio and travel.ratio.value >= NOTABLE_TRAVEL_RATIO:
            text += f" {name!r} moves {travel.ratio.value:.0f} times as much."
    return text


def _check_stability(stability: Stability, cause: Cause) -> Check:
    count = stability.model_count
    margin = f"a gain error of {stability.gain_factor:g} times or extra dead time"
    if stability.robust_count == count:
        finding = f"The loop settles on all {count} plausible plant models, also with {margin}."
    elif stability.stable_count == count:
        finding = (
            f"With {margin}, the loop fails to settle on {count - stability.robust_count} of {count} models."
        )
    else:
        finding = f"The loop fails to settle on {count - stability.stable_count} of {count} plausible models."
    next_step = (
        SETPOINT_STEP_ADVICE
        if cause is Cause.POSSIBLY_UNSTABLE
        else (f"{KEEP_ADVICE} To design a more robust one, train pi with a lower --max-sensitivity.")
    )
    return Check(CheckName.STABILITY, stability.robust_count == count, finding, next_step)
