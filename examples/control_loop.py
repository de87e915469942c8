"""A control loop on an exported policy. It needs only onnxruntime and NumPy.

    python control_loop.py runs/heater/policy.onnx < readings.csv

Each line of input holds one step's readings, and each line of output its commands. To drive a plant,
replace that reading and printing with your own sensors and actuators.
"""

import json
import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # must be set before onnxruntime loads

import numpy as np
import onnxruntime


class Controller:
    """For a policy of one vector of readings. It carries any memory from step to step."""

    def __init__(self, path):
        self.session = onnxruntime.InferenceSession(path)
        stored = self.session.get_modelmeta().custom_metadata_map
        self.about = {name: json.loads(text) for name, text in stored.items()}
        self.reset()

    def reset(self, last_action=None):
        """A rate limit moves on from `last_action`, or else from the fallback."""
        shapes = {each.name: each.shape for each in self.session.get_inputs()}
        self.memory = {"state": np.zeros((1, shapes["state"][1]), np.float32)} if "state" in shapes else {}
        if "last_action" in shapes:
            self.memory["last_action"] = np.float32([last_action or self.about["fallback"]])

    def act(self, readings):
        """The commands, and whether the readings were trusted. If not, the commands are the fallback."""
        names = [each.name for each in self.session.get_outputs()]
        results = self.session.run(names, {"obs": np.float32([readings]), **self.memory})
        outputs = dict(zip(names, results, strict=True))
        if self.memory:
            self.memory["state"] = outputs["next_state"]
        return outputs["action"][0], outputs["ok"][0]


if __name__ == "__main__":
    controller = Controller(sys.argv[1])
    print(f"From {controller.about['observations']} to {controller.about['actions']}", file=sys.stderr)
    for line in sys.stdin:
        commands, ok = controller.act([float(cell.strip() or "nan") for cell in line.split(",")])
        if not ok:
            print("A reading can't be trusted, so this is the fallback.", file=sys.stderr)
        print(*np.ravel(commands), sep=",", flush=True)
