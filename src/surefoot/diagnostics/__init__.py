"""Why a run went badly, and what to try next, from its own measurements."""
