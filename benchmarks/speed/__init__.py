"""Speed beside the peers'. Each `time_*.py` runs alone, in its own library's environment."""
