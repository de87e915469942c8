"""Option groups of the value functions and the real-time search."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from headstart.core.config import Config, declare_group, declare_option
from headstart.networks.layers import MLP, Activation
from headstart.networks.optimizer import OptimizerConfig
from headstart.networks.regressor import Regressor
from headstart.search.episode_buffer import EpisodeBuffer
from headstart.search.graph import GraphCache

SHALLOW_EXPANSIONS, FITTED_EXPANSIONS, DEEP_EXPANSIONS = 5, 12, 100


class ValueNetworkConfig(Config):
    """The value network, its optimizer and its replay buffer."""

    hidden_sizes: tuple[int, ...] = declare_option(
        (64, 64), "Hidden layer sizes of the value network.", key="hidden", at_least=1
    )
    activation: Activation = declare_option("relu", "Activation function of the hidden layers.")
    learning_rate: float = declare_option(2e-3, "Learning rate of the value network.", above=0)
    # Restricts the optimizer's option of the same key: a planner has no planned number of updates.
    schedule: Literal["constant", "inverse-root"] = declare_option("constant", "Learning rate schedule.")
    batch_size: int = declare_option(16, "States or transitions per update.", at_least=1)
    target_rate: float = declare_option(
        1.0, "Polyak averaging rate of the target network.", above=0, at_most=1
    )
    hindsight_ratio: float = declare_option(
        0.0,
        "Hindsight-relabeled samples per original sample, if the model has achieved and with_goal.",
        key="hindsight",
        at_least=0,
    )
    capacity: int = declare_option(100_000, "Replay buffer capacity, in transitions.", at_least=1)
    min_input_std: float = declare_option(
        0.0, "Minimum standard deviation in the normalization of inputs.", key="input_floor", at_least=0
    )
    input_limit: float = declare_option(5.0, "Clipping limit of normalized inputs; 0 for none.", at_least=0)
    value_scale: float = declare_option(
        5.0, "Scale of the value network's output, in typical step costs.", key="value_unit", above=0
    )
    residual_limit: float = declare_option(
        20.0, "Upper limit of the learned residual's targets, in multiples of the largest step cost.", above=0
    )
    optimizer: OptimizerConfig = declare_group(OptimizerConfig, schedule="constant")

    def create_regressor(
        self,
        layer_sizes: Sequence[int],
        head_count: int,
        output_scale: float,
        optimizer: OptimizerConfig,
        learning_rate: float,
        rng: np.random.Generator,
    ) -> Regressor:
        """Create a network whose initial output is zero. `layer_sizes` ends with the size of one head."""
        network = MLP([*layer_sizes[:-1], head_count * layer_sizes[-1]], self.activation, rng, output_gain=0)
        return Regressor(
            network, head_count, output_scale, optimizer, learning_rate, self.min_input_std, self.input_limit
        )

    def create_network(
        self, graph_cache: GraphCache, rng: np.random.Generator, head_count: int = 1
    ) -> Regressor:
        """Create a network from the model's features to one value per head, in the units of its costs."""
        graph_cache.model.require_methods("a value network", "features")
        layer_sizes = len(graph_cache.start_node.features), *self.hidden_sizes, 1
        output_scale = self.value_scale * graph_cache.typical_step_cost
        return self.create_regressor(
            layer_sizes, head_count, output_scale, self.optimizer, self.learning_rate, rng
        )

    def create_buffer(self, graph_cache: GraphCache, rng: np.random.Generator) -> EpisodeBuffer:
        return EpisodeBuffer(graph_cache, self.capacity, self.hindsight_ratio, rng)

    def compute_max_residual(self, graph_cache: GraphCache) -> float:
        """Return `residual_limit` in the units of the model's costs."""
        return self.residual_limit * max(graph_cache.max_step_cost, graph_cache.typical_step_cost)


class RealTimeSearchConfig(Config):
    """The search before each real step, and the simulated value updates after it."""

    max_expansions: int | None = declare_option(
        None,
        f"Maximum node expansions per search. Default: {SHALLOW_EXPANSIONS}; {FITTED_EXPANSIONS} with fitted "
        f"values; {DEEP_EXPANSIONS} for a table of continuous states, or once the heuristic is weighted.",
        key="expansions",
        is_common=True,
        at_least=1,
    )
    backup_weight: float = declare_option(1.0, "Weight of the path cost in the value targets.", above=0)
    value_function_type: Literal["auto", "table", "network", "kernel"] = declare_option(
        "auto",
        "Value function. auto: a table, but for continuous states with no key a network if the model has "
        "features, or else kernel regression.",
        key="values",
        is_common=True,
    )
    simulated_update_count: int | None = declare_option(
        None,
        "Simulated rollouts after each real step, each followed by a value update. "
        "Default: 2 for a network, 1 for kernel regression.",
        key="rehearsals",
        at_least=0,
    )
    rollout_length: int = declare_option(
        10, "Steps per simulated rollout.", key="rehearsal_steps", at_least=1
    )
    keeps_value_table: bool = declare_option(
        True, "With fitted values, also keep the exact values of the expanded states.", key="remember"
    )
    kernel_width: float = declare_option(2.0, "Width of the kernel, in typical step lengths.", above=0)
    ridge: float = declare_option(0.1, "Ridge penalty of the kernel regression.", above=0)

    def resolve_value_function_type(self, graph_cache: GraphCache) -> Literal["table", "network", "kernel"]:
        if self.value_function_type != "auto":
            return self.value_function_type
        if graph_cache.model.has_key or not graph_cache.is_continuous:
            return "table"
        return "network" if graph_cache.model.has_methods("features") else "kernel"
