"""Spaces, and the way from what a user calls an env to something that a collector can run."""
