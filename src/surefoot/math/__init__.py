"""Mathematics as free functions of arrays, which know nothing of networks or envs."""
