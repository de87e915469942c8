"""Format-1 names of the spaces and the history layout."""

from headstart.storage.migrations.v1.legacy_schema import LegacySchema

SCHEMAS = {
    "space.box": LegacySchema("Box"),
    "space.discrete": LegacySchema("Choice"),
    "space.image": LegacySchema("Image"),
    "space.dict": LegacySchema("Dict", subspaces="parts"),
    "history": LegacySchema("History", lengths="lags", endogenous_mask="moved", mean_action="usual"),
}
