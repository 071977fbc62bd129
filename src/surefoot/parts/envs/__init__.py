"""From what a user calls an env to one of the two kinds that collectors can run."""
