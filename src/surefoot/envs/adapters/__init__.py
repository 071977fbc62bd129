"""Other packages' envs, and finite MDPs, behind the interfaces that collectors run."""
