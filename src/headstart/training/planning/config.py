"""The options of a planning run that don't belong to its algorithm."""

from headstart.core.config import Config, declare_option

DEFAULT_MAX_STEPS = 10_000


class PlanningConfig(Config):
    seed: int = declare_option(
        0, "Seed of the algorithm and of the task instance.", is_common=True, at_least=0, below=2**32
    )
    repetition_count: int = declare_option(
        1, "Episodes toward the goal, each from the start.", key="repetitions", is_common=True, at_least=1
    )
    max_steps: int | None = declare_option(
        None,
        f"Step limit of one episode. Default: the environment's limit, or {DEFAULT_MAX_STEPS}.",
        is_common=True,
        at_least=0,
    )
    render_target: str | None = declare_option(
        None, "Show the episodes in the terminal, or record them.", "show|FILE.gif", key="render"
    )
    is_hardware: bool = declare_option(
        False, "The system is real hardware, which several processes must not share.", key="rig"
    )
    use_tensorboard: bool = declare_option(
        False, "Also write the metrics to RUN/tensorboard.", key="tensorboard"
    )
