"""Playing whole episodes: to measure a policy, to compare it and to choose among several."""
