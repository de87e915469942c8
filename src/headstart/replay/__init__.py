"""The device-side replay buffer, and the samplers that compiled training loops draw batches from."""
