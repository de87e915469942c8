"""Robust PID design on a set of plausible linear models."""
