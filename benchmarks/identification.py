"""Free-run test errors on Cascaded Tanks and EMPS, of nonlinearbenchmark.org.

    HEADSTART_DATA=DIRECTORY python benchmarks/identification.py [cascaded_tanks] [emps]

DIRECTORY/identification holds cascaded_tanks.csv, DATA_EMPS.mat and DATA_EMPS_PULSES.mat.
"""

import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from headstart.dynamics.identification.identify import identify_plant
from headstart.dynamics.identification.recording import Recording, create_recording
from headstart.dynamics.identification.simulator import select_simulator


@dataclass(frozen=True)
class Benchmark:
    """The first `initial_row_count` test rows give the initial state, and are not scored."""

    training: Recording
    test: Recording
    period: float
    initial_row_count: int
    unit: str


def load_cascaded_tanks(directory: Path) -> Benchmark:
    columns = np.genfromtxt(directory / "cascaded_tanks.csv", delimiter=",", skip_header=1).T
    training, test = (create_recording(actions=columns[i], outputs=columns[i + 2]) for i in (0, 1))
    return Benchmark(training, test, 4.0, 50, "V")


def load_emps(directory: Path) -> Benchmark:
    files = [loadmat(directory / name) for name in ("DATA_EMPS.mat", "DATA_EMPS_PULSES.mat")]
    training, test = (create_recording(actions=file["vir"], outputs=1000 * file["qm"]) for file in files)
    return Benchmark(training, test, 0.001, 20, "mm")


LOADERS = {"cascaded_tanks": load_cascaded_tanks, "emps": load_emps}


def run_benchmark(name: str, benchmark: Benchmark) -> None:
    start = time.process_time()
    result = identify_plant([benchmark.training], benchmark.period)
    linear_seconds = time.process_time() - start
    selected = select_simulator(result, [benchmark.training])
    test, count = benchmark.test, benchmark.initial_row_count
    for model, seconds in ((result.model, linear_seconds), (selected, time.process_time() - start)):
        errors = (model.simulate_outputs(test.actions, test.outputs[:count]) - test.outputs)[count:]
        rmse = np.sqrt(np.mean(errors**2))
        print(f"{name:15} {type(model).__name__:20} RMSE {rmse:.3f} {benchmark.unit}, {seconds:.1f} CPU s")


if __name__ == "__main__":
    names = sys.argv[1:] or list(LOADERS)
    if "HEADSTART_DATA" not in os.environ or not set(names) <= set(LOADERS):
        sys.exit(__doc__)
    for name in names:
        run_benchmark(name, LOADERS[name](Path(os.environ["HEADSTART_DATA"]) / "identification"))
