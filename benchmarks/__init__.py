"""Long runs and timings, which stay out of the tests. Run them from the repository root."""
