"""Objects that live in other processes, on this machine or in a Ray cluster."""
