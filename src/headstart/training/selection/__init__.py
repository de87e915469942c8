"""`auto` on a log: candidates are ranked on the validation split, and the best is tested once."""
