"""The errors that a user can cause and fix. The command line shows them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class SurefootError(Exception):
    """Base of every error that Surefoot raises on purpose."""


class SettingError(SurefootError, ValueError):
    """A setting or argument is unknown, out of range, or would have no effect."""


class EnvError(SurefootError):
    """An env cannot be found or built, or breaks its contract."""


class SpaceError(EnvError, ValueError):
    """A space is unsupported, or an observation does not fit it."""


class NonFiniteError(EnvError):
    """An env returned NaN or infinity."""


class MissingPackageError(EnvError, SettingError):
    """An optional package is not installed."""


class WorkerError(EnvError):
    """A process that steps the env could not start, or died."""


class WorkerLostError(WorkerError):
    """A cluster lost a worker, which another might replace."""


class MDPError(SurefootError, ValueError):
    """A finite MDP is malformed, or a question about it has no answer."""


class RunFolderError(SurefootError):
    """A run folder is in the way, missing or damaged."""


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = get_close_matches(wrong.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
