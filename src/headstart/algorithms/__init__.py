"""The learning and planning algorithms, one per module. They own no loop, buffer, file or `jit`."""
