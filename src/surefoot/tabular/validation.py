"""From a user's arrays to `Dynamics`, refusing what is not an MDP by naming the entry."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from surefoot.errors import MDPError
from surefoot.tabular.dynamics import Dynamics, Indices
from surefoot.tabular.linear import Floats

# Wide enough for rows that were stored as float32 or printed to six places.
_ROUNDING = 1e-5


def dynamics_from_arrays(
    transitions: Any, rewards: Any, start: Any, terminal: Any, observation: Any
) -> Dynamics:
    table, states, actions = _transition_table(transitions)
    pair, successor = (axis.astype(np.int64) for axis in table.coords)
    entry = (*np.divmod(pair, actions), successor)
    full = (states, actions, states)

    rewards = finite_numbers("r", rewards, full[:2], full)
    reward = rewards[entry[: rewards.ndim]]
    columns = [pair, table.data, successor, reward, np.zeros(len(pair), bool)]
    if terminal is not None:
        marks = _terminal_marks(terminal, full)
        columns[-1] = marks[successor] if marks.ndim == 1 else marks[entry[: marks.ndim]]
        if marks.ndim == 1:
            columns = _with_absorbing(columns, marks, actions)
    return checked_dynamics(columns, finite_numbers("rho", start, (states,)), actions, observation)


def checked_dynamics(
    columns: list[NDArray[Any]], start: Floats, actions: int, observation: Any = None
) -> Dynamics:
    """`columns` are each outcome's pair, probability, successor, reward and terminated flag."""
    states = len(start)
    order = np.argsort(columns[0], kind="stable")
    order = order[columns[1][order] != 0]
    pair, probability, successor, reward, terminated = (column[order] for column in columns)

    for at in np.flatnonzero(~(probability > 0))[:1]:
        state, action = divmod(pair[at], actions)
        raise MDPError(
            f"P[{state}, {action}, {successor[at]}] is {probability[at]}: no probability."
        )
    totals = np.bincount(pair, probability, states * actions)
    for at in np.flatnonzero(np.abs(totals - 1) > _ROUNDING)[:1]:
        raise MDPError(f"P[{at // actions}, {at % actions}] sums to {totals[at]:.8g}, not 1.")
    for at in np.flatnonzero(start < 0)[:1]:
        raise MDPError(f"rho[{at}] is {start[at]}: no probability.")
    if abs(start.sum() - 1) > _ROUNDING:
        raise MDPError(f"rho sums to {start.sum():.8g}, not 1.")
    outcomes = pair, probability / totals[pair], successor, reward, terminated
    return Dynamics(start / start.sum(), _observation(observation, states), actions, *outcomes)


def finite_numbers(name: str, given: Any, *shapes: tuple[int, ...]) -> Floats:
    try:
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError) as error:
        raise MDPError(f"{name} is not a rectangular array of numbers: {error}") from error
    if shapes and values.shape not in shapes:
        allowed = " or ".join(map(str, shapes))
        raise MDPError(f"{name} has shape {values.shape}, but the MDP calls for {allowed}.")
    for at in np.argwhere(~np.isfinite(values))[:1].tolist():
        raise MDPError(f"{name}{at} is {values[tuple(at)]}, not a finite number.")
    return values


def _transition_table(given: Any) -> tuple[Any, int, int]:
    table = given if scipy.sparse.issparse(given) else finite_numbers("P", given)
    shape = table.shape
    cube = len(shape) == 3 and shape[0] == shape[2]
    flat = scipy.sparse.issparse(given) and len(shape) == 2 and shape[0] % max(shape[1], 1) == 0
    if 0 in shape or not (cube or flat):
        raise MDPError(
            f"P has shape {shape}, but must be (states, actions, states), "
            "or a SciPy sparse matrix of (states × actions, states)."
        )
    table = scipy.sparse.coo_array(table).reshape(-1, shape[-1]).astype(np.float64)
    return table, shape[-1], table.shape[0] // shape[-1]


def _terminal_marks(given: Any, full: tuple[int, int, int]) -> NDArray[np.bool_]:
    values, states = finite_numbers("terminal", given), np.arange(full[0])
    if values.shape in (full[:1], full[:2], full) and np.isin(values, (0, 1)).all():
        return values.astype(bool)
    if values.ndim == 1 and np.asarray(given).dtype != bool and np.isin(values, states).all():
        return np.isin(states, values)
    raise MDPError(
        f"terminal must be a list of states, or true and false in the shape {full[:1]}, "
        f"{full[:2]} or {full}, but it has shape {values.shape}."
    )


def _with_absorbing(
    columns: list[NDArray[Any]], terminal: NDArray[np.bool_], actions: int
) -> list[NDArray[Any]]:
    """Whatever a terminal state's rows say, it pays nothing and the episode is over."""
    dead = np.repeat(terminal, actions)
    pair, kept = np.flatnonzero(dead), ~dead[columns[0]]
    ones = np.ones(len(pair))
    added = pair, ones, pair // actions, 0 * ones, ones > 0
    return [np.concatenate([old[kept], new]) for old, new in zip(columns, added, strict=True)]


def _observation(given: Any, states: int) -> Indices:
    if given is None:
        return np.arange(states)
    values = finite_numbers("observation", given, (states,))
    for at in np.flatnonzero(~np.isin(values, np.arange(states)))[:1]:
        raise MDPError(
            f"observation[{at}] is {values[at]:g}, not a whole number from 0 to {states - 1}."
        )
    return values.astype(np.int64)
