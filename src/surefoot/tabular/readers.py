"""Finite MDPs from files and from Gymnasium's transition tables."""

import json
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from surefoot.errors import MDPError, suggestion
from surefoot.tabular.dynamics import Dynamics
from surefoot.tabular.validation import checked_dynamics

SUFFIXES = (".json", ".npz")
_REQUIRED = ("P", "r", "rho")
_KEYS = (*_REQUIRED, "gamma", "terminal", "observation")
_NOTES = ("name", "title", "description", "comment")


def read_arguments(path: Path) -> dict[str, Any]:
    """The keyword arguments of `MDP` that a JSON or NPZ file holds, in any letter case."""
    spelling, arguments = {key.lower(): key for key in _KEYS}, {}
    for name, value in _entries(path):
        key = spelling.get(name.strip().lower())
        if key in arguments:
            raise MDPError(f"{path} gives {key} twice.")
        if key is not None:
            arguments[key] = value
        elif name.lower() not in _NOTES:
            hint = suggestion(name, _KEYS) or f" The keys are: {', '.join(_KEYS)}."
            raise MDPError(f"{path} has the unknown key {name!r}.{hint}")
    if missing := [key for key in _REQUIRED if key not in arguments]:
        raise MDPError(f"{path} lacks {' and '.join(missing)}.")
    return arguments


def _entries(path: Path) -> tuple[tuple[str, Any], ...]:
    kind = path.suffix.lower()
    if kind not in SUFFIXES:
        raise MDPError(f"{path} must end in .json or .npz.")
    try:
        if kind == ".npz":
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                return tuple((name, np.asarray(array)[()]) for name, array in arrays.items())
        # Pairs and not a dict, which would hide a repeated key.
        entries = json.loads(path.read_bytes(), object_pairs_hook=tuple)
    except OSError as error:
        raise MDPError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, BadZipFile, RecursionError) as error:
        raise MDPError(f"{path} is not valid {kind[1:].upper()}: {error}.") from error
    if not isinstance(entries, tuple):
        raise MDPError(f"{path} must hold one JSON object, with the keys {', '.join(_REQUIRED)}.")
    return entries


def dynamics_from_gymnasium(env: Any) -> Dynamics:
    """`env` is unwrapped. Termination belongs to the transition, not to the state."""
    if not (hasattr(env, "P") and hasattr(env, "initial_state_distrib")):
        raise MDPError(
            f"{type(env).__name__} has no transition table (P and initial_state_distrib), "
            "as FrozenLake-v1, CliffWalking-v1 and Taxi-v4 have."
        )
    if getattr(env, "fickle_passenger", False):
        raise MDPError("fickle_passenger adds hidden state that the transition table leaves out.")
    start, actions = np.asarray(env.initial_state_distrib, float), int(env.action_space.n)
    outcomes = [
        (state * actions + action, *outcome)
        for state in range(len(start))
        for action in range(actions)
        for outcome in env.P[state][action]
    ]
    kinds = np.int64, float, np.int64, float, bool
    columns = [np.array(*column) for column in zip(zip(*outcomes, strict=True), kinds, strict=True)]
    return checked_dynamics(columns, start, actions)
