"""A whole run: its plan, its loop, its evaluation and its result."""
