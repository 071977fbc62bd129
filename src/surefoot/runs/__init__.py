"""Whole runs: training, files, evaluation and diagnosis put together."""
