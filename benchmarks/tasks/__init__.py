"""Environments, plants and logs that the benchmarks run on."""
