"""From a raw observation to an action: the normalizer, the networks and the distributions."""
