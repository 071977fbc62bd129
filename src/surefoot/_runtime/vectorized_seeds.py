"""Several seeds of a pure-JAX env, served by the same compiled calls.

Each seed runs the usual loop on a thread of its own. When all have come to a call, their arguments
are stacked and one call serves them all. So a seed can stop, or resume from another update, alone.
"""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from functools import partial, wraps
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.math.trees import is_key

_AXIS = "seeds"


def across_seeds(function: Callable[..., Any], *, loop: bool = False) -> Callable[..., Any]:
    """All arguments but the first, and the results, gain a leading axis.

    With `loop`, a CPU takes the seeds in turn, so that each takes only the branches that it needs.
    """

    @wraps(function)
    def mapped(shared: object, *each: object) -> object:
        if loop and jax.default_backend() == "cpu":
            return jax.lax.map(lambda one: function(shared, *one), each)
        return jax.vmap(partial(function, shared), axis_name=_AXIS)(*each)

    return mapped


def any_env_of_any_seed(flags: Array) -> Array:
    """One answer for all seeds keeps a branch a branch, where `vmap` would take both sides."""
    return jax.lax.psum(flags.any().astype(jnp.int32), _AXIS) > 0


class _Call(NamedTuple):
    key: Hashable
    """Equal for calls that can be served together."""
    function: Callable[..., object]
    trees: tuple[object, ...]
    result: Future[Any]


class SeedGroup:
    def __init__(self, size: int, members: int) -> None:
        self.size, self._active, self._lock = size, set(range(members)), threading.Lock()
        self._waiting: dict[int, _Call] = {}

    def add(self, index: int, call: _Call | None) -> None:
        """None says that this seed will make no more calls."""
        with self._lock:
            if call:
                self._waiting[index] = call
            else:
                self._active.discard(index)
            if self._active <= self._waiting.keys():
                waiting, self._waiting = self._waiting, {}
                for key in {each.key for each in waiting.values()}:
                    self._serve({at: each for at, each in waiting.items() if each.key == key})

    @staticmethod
    def stack(trees: list[Any]) -> Any:
        def stack(*leaves: Array) -> object:
            return jnp.stack(leaves) if is_key(leaves[0]) else np.array(leaves)

        return jax.tree.map(stack, *trees)

    def _serve(self, calls: dict[int, _Call]) -> None:
        # Empty places are filled, so that the program and its rounding stay the same.
        filler = next(iter(calls.values()))
        try:
            stacked = self.stack([calls.get(index, filler).trees for index in range(self.size)])
            leaves, structure = jax.tree.flatten(filler.function(*stacked))
            leaves = [leaf if is_key(leaf) else np.asarray(leaf) for leaf in leaves]
        except Exception as error:
            for call in calls.values():
                call.result.set_exception(error)
            return
        for index, call in calls.items():
            own = [leaf[index, ...] for leaf in leaves]
            call.result.set_result(jax.tree.unflatten(structure, own))


class SeedSlot(NamedTuple):
    group: SeedGroup
    position: int

    def call(self, key: Hashable, function: Callable[..., object], *trees: object) -> Any:
        """`function` takes and gives stacked trees, and this gives one seed's part."""
        call = _Call(key, function, trees, Future())
        self.group.add(self.position, call)
        return call.result.result()

    def leave(self) -> None:
        self.group.add(self.position, None)
