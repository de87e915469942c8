"""Cameras: the newest frame of a device or a video file, alone or in an environment's observation."""
