"""Training one algorithm on a log, and evaluating its policy on held-out data."""
