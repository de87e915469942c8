"""Format-1 names of the guards and the policy wrappers."""

from headstart.storage.migrations.v1.legacy_schema import LegacySchema

SCHEMAS = {
    "policy.guarded": LegacySchema(
        "Guarded", valid_ranges="valid", sentinel_values="missing", fallback_action="fallback"
    ),
    "policy.history": LegacySchema("Recalling"),
    "policy.action_repeat": LegacySchema("Holding", repeat_count="repeat"),
    "policy.augmented_observation": LegacySchema("Informed", augmenter="context"),
    "policy.observation_augmenter": LegacySchema(
        "Context",
        base_policy="base",
        observation_history_length="readings",
        action_history_length="commands",
        base_observation_space="base_space",
        includes_timestep="counts_steps",
    ),
}
