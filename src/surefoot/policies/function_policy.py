"""A user's function from an observation to an action, in the form that collectors call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import product
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback

from surefoot.envs.observations import StoredObs
from surefoot.envs.sources import EnvSpec
from surefoot.errors import SettingError
from surefoot.policies.policy import Policy, PolicyInput, PolicyOutput
from surefoot.user_code import Code, parameters_of, resolve_function


@jax.tree_util.register_static
class FunctionPolicy:
    stochastic, memory_size = False, 0

    def __init__(self, function: Callable[..., Any], spec: EnvSpec) -> None:
        self._function, self._spec, self.actions = function, spec, spec.actions
        self._takes_mask = False
        with suppress(ValueError):  # a built-in function may have no signature
            self._takes_mask = "mask" in parameters_of(function)
        self._errors: list[BaseException] = []

    def reading(self, spec: EnvSpec) -> EnvSpec:
        """A function declares no spaces. Each of its actions is checked instead."""
        return spec

    def visible(self, obs: StoredObs) -> StoredObs:
        return obs

    def shift(self, raw: StoredObs) -> StoredObs:
        return raw

    def decode(self, sample: Any) -> tuple[Any, ...]:
        """Its sample is the env's own action, flattened."""
        return self.actions.split(sample)

    def apply_on_host(self, inputs: PolicyInput) -> PolicyOutput:
        batch, actions = inputs.noise.shape[:-1], self.actions
        flat = np.zeros((*batch, actions.continuous + len(actions.choices)))
        for at in product(*map(range, batch)):
            obs = self._spec.observation(tuple(part[at] for part in inputs.obs))
            named = {"mask": self._mask(inputs.mask, at)} if self._takes_mask else {}
            flat[at] = actions.flattened(self._function(obs, **named))
        return PolicyOutput(flat, self.decode(flat), None)  # type: ignore[arg-type]

    def apply(self, inputs: PolicyInput) -> PolicyOutput:
        """Inside a compiled rollout. Call that under `calls`."""
        blank = self.actions.blank(inputs.noise.shape[:-1], np)

        def on_host(inputs: PolicyInput) -> Any:
            try:
                if not self._errors:
                    sample = self.apply_on_host(jax.tree.map(np.asarray, inputs)).sample
                    return sample.astype(blank.dtype)
            except BaseException as error:  # JAX would keep only its text
                self._errors.append(error)
            return blank

        sample = io_callback(on_host, blank, inputs)
        return PolicyOutput(sample, self.decode(sample), None)

    @contextmanager
    def calls(self) -> Iterator[None]:
        """Raises, at its end, what the function raised inside a compiled rollout."""
        yield
        if self._errors:
            raise self._errors.pop()

    def _mask(self, masks: Any, at: tuple[int, ...]) -> np.ndarray | None:
        if not self.actions.choices:
            return None
        return np.ones(self.actions.options, bool) if masks is None else masks[at].copy()


type AnyPolicy = Policy | FunctionPolicy


def as_policy(given: Policy | Code, spec: EnvSpec, deterministic: bool | None = None) -> AnyPolicy:
    if isinstance(given, Policy):
        return given if deterministic is None else given.sampling(not deterministic)
    if not (isinstance(given, str) or callable(given)):
        raise SettingError(
            "A policy is run.policy, surefoot.load(...) or a function from an observation to an "
            f"action, but got {type(given).__name__}."
        )
    if deterministic is False:
        raise SettingError("A function has no distribution to sample. Leave deterministic out.")
    return FunctionPolicy(resolve_function(given), spec)
