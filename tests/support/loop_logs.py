"""Closed-loop logs of a heater with gain 2, a lag of 50 s and 20 s of dead time, sampled every 10 s."""

import numpy as np
import polars as pl

PERIOD = 10.0
LOOP_OPTIONS = {"time": "Time", "obs": ["SP", "PV", "FLOW"], "action": ["OP"]}


def create_loop_frame(row_count=900, setpoint_step=4.0, manual_rows=range(0)):
    """A PI controller with Kc 0.3 and Ti 60 s. FLOW has the gain -0.5, and no dead time."""
    rng, decay = np.random.default_rng(0), np.exp(-PERIOD / 50)
    setpoints = 50 + setpoint_step * rng.uniform(-1, 1, row_count // 60 + 1).repeat(60)[:row_count]
    flows = 20 + np.cumsum(rng.normal(0, 0.1, row_count))
    outputs, actions, level, last_error = np.zeros(row_count), np.full(row_count + 3, 40.0), 50.0, 0.0
    for row in range(row_count):
        outputs[row] = level + rng.normal(0, 0.02)
        error = setpoints[row] - outputs[row]
        actions[row] = actions[row - 1] + 0.3 * (error - last_error + error * PERIOD / 60)
        if row in manual_rows:
            actions[row] = 38 + 4 * (row // 25 % 2)
        last_error = error
        level = decay * level + (1 - decay) * (50 + 2 * (actions[row - 2] - 40) - 0.5 * (flows[row] - 20))
    return pl.DataFrame(
        {
            "Time": PERIOD * np.arange(row_count),
            "PV": outputs.round(3),
            "SP": setpoints.round(3),
            "FLOW": flows.round(3),
            "OP": actions[:row_count].round(3),
            "Mode": ["MAN" if row in manual_rows else "AUTO" for row in range(row_count)],
        }
    )


def find_stored_rows(values, deadband):
    """Return the rows that a historian with `deadband` stores."""
    rows = [0]
    for row, value in enumerate(values):
        if abs(value - values[rows[-1]]) > deadband:
            rows.append(row)
    return np.array(rows)


def create_compressed_export(frame, deadband=0.15):
    """Return `frame` with one row for each stored value, and up to 0.8 s of jitter."""
    rng, parts = np.random.default_rng(1), []
    for tag in ("PV", "SP", "FLOW", "OP"):
        stored = frame[find_stored_rows(frame[tag].to_numpy(), deadband / 2 if tag == "OP" else deadband)]
        times = stored["Time"] + rng.uniform(0, 0.8, len(stored))
        parts.append(pl.DataFrame({"Time": times, "Tag": tag, "Value": stored[tag]}))
    return pl.concat(parts).sort("Time")
