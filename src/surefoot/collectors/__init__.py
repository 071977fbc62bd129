"""Collectors, which own batching, resets and action bounds, and give one `Trajectory`."""
