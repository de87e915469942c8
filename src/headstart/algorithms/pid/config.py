"""The options of PID design, which `pi` and `auto` share."""

from headstart.core.config import Config, declare_option


class PIDConfig(Config):
    max_sensitivity: float = declare_option(
        1.6,
        "Robustness limit on the sensitivity peak Ms of PID loops: 1.2 is cautious, 2 is aggressive.",
        "MS",
        is_common=True,
        above=1,
        at_most=5,
    )
    max_noise_travel: float = declare_option(
        0.01,
        "Limit on the mean action change per step that sensor noise causes, as a fraction of its range.",
        "FRACTION",
        above=0,
        at_most=1,
    )
    action_change_cost: float = declare_option(
        0.0,
        "Cost of changing an action by one unit, in units of control error. It counts in the verdict too.",
        "COST",
        is_common=True,
        at_least=0,
    )
    allow_derivative: bool = declare_option(True, "Allow derivative action.", key="derivative")
    allow_feedforward: bool = declare_option(
        True, "Allow feedforward from --exogenous observations.", key="feedforward"
    )
    allow_decoupler: bool = declare_option(
        True, "Allow a static decoupler between loops, where it is clearly better.", key="decoupler"
    )
