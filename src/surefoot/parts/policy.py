"""From a raw observation to an action, normaliser included."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surefoot.errors import SettingError, SpaceError
from surefoot.maths.arrays import pytree, static
from surefoot.parts.actor import Actor, first_log_std
from surefoot.parts.networks.custom import CustomNetwork
from surefoot.parts.networks.network import MEMORY_SIZE, Network
from surefoot.parts.normaliser import Normaliser
from surefoot.parts.spaces.actions import Actions
from surefoot.parts.spaces.observations import MASK_KEY, Features, Observations, Stored


class Moment(NamedTuple):
    """All that one decision depends on, with any leading axes."""

    obs: Stored
    mask: Any
    memory: Any
    noise: Any
    """Zero gives the likeliest action."""
    push: Any = None
    """Moves the action, in stds, but not the sample. To the learner it is part of the env, so
    likelihoods stay right however pushes are correlated in time."""


class Decision(NamedTuple):
    sample: Any
    """What learning needs."""
    action: tuple[Any, ...]
    """What the env gets: a value for each leaf of its space."""
    memory: Any


@pytree
class Policy:
    actor: Actor
    normaliser: Normaliser | None
    """None where no observation is a Box."""
    saw_masks: Array
    """Whether any action was ruled out in training."""
    observations: Observations = static()

    @classmethod
    def create(
        cls,
        observations: Observations,
        actions: Actions,
        hidden: Sequence[int],
        rng: np.random.Generator,
        *,
        memory: bool = False,
        module: Any = None,
    ) -> Self:
        """Unless it is the user's `module`, it ignores its observation at first."""
        network: Network | CustomNetwork
        if module is None:
            network = Network.create(
                observations, hidden, actions.outputs, rng, keeps_memory=memory
            )
        else:
            example = example_features(observations, memory=False)
            network = CustomNetwork.create(module, "actor", observations, example, actions.outputs)
        log_std = None
        if size := actions.continuous:
            log_std = jax.device_put(np.full(size, first_log_std(size), np.float32))
        normaliser = Normaliser.empty(observations.numbers) if observations.numbers else None
        saw_masks = jax.device_put(np.bool_(False))
        return cls(Actor(network, log_std, actions), normaliser, saw_masks, observations)

    @property
    def actions(self) -> Actions:
        return self.actor.actions

    @property
    def has_memory(self) -> bool:
        network = self.actor.network
        return isinstance(network, Network) and network.recurrence is not None

    def act(
        self, obs: Any, *, mask: Any = None, deterministic: bool = True, seed: int | None = None
    ) -> Any:
        """A member of the action space for one raw observation, or an array of them for a batch.

        `mask` is true for each legal option. `deterministic=False` samples the action, repeatably
        if a `seed` is given.
        """
        if self.has_memory:
            warnings.warn(
                "This policy has a memory, which act() starts afresh on every call. "
                "Carry it with: action, state = policy.step(obs, state)",
                stacklevel=2,
            )
        return self._respond(obs, None, mask, deterministic, seed)[0]

    def step(
        self,
        obs: Any,
        state: Any = None,
        *,
        mask: Any = None,
        deterministic: bool = True,
        seed: int | None = None,
    ) -> tuple[Any, Any]:
        """As `act`, with the state to pass next time. None, or a row of zeros, starts afresh."""
        return self._respond(obs, state, mask, deterministic, seed)

    def features(self, obs: Stored, mask: Any = None, memory: Any = None) -> Features:
        """What the actor and the critic read."""
        numbers = self.normaliser and self.normaliser(self.observations.numbers_in(obs))
        features = self.observations.features(obs, numbers)
        return Features(features.vector, features.images, mask, memory)

    def observe(self, obs: Stored, mask: Any, valid: Array) -> Self:
        """This policy with the observations added to its normaliser."""
        normaliser = self.normaliser and self.normaliser.including(
            self.observations.numbers_in(obs), valid
        )
        saw_masks = self.saw_masks if mask is None else self.saw_masks | ~mask.all()
        return replace(self, normaliser=normaliser, saw_masks=saw_masks)

    def decide(self, moment: Moment) -> Decision:
        obs, mask, memory, noise, push = moment
        distribution, memory = self.actor.step(self.features(obs, mask, memory))
        sample = distribution.sample(noise)
        sent = sample if push is None else distribution.sample(noise + push)
        return Decision(sample, self.actor.actions.decode(sent), memory)

    @cached_property
    def decide_on_host(self) -> Callable[[Moment], Decision]:
        """`decide`, from NumPy's arrays to NumPy's.

        With leading axes [rows, 1], every row has its own products, so that rounding does not
        depend on how many rows are decided together.
        """
        if isinstance(self.actor.network, Network):
            return jax.tree.map(np.asarray, self).decide
        return partial(_decide_compiled, self)

    def checked_memory(self, state: Any, batch: tuple[int, ...]) -> Any:
        if not self.has_memory:
            return None
        shape = (*batch, MEMORY_SIZE)
        memory = np.zeros(shape, np.float32) if state is None else np.asarray(state, np.float32)
        if memory.shape != shape:
            raise SettingError(f"The state must have shape {shape}, but has {memory.shape}.")
        return memory

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "decide_on_host"}

    def _respond(
        self, obs: Any, state: Any, mask: Any, deterministic: bool, seed: int | None
    ) -> tuple[Any, Any]:
        actions, (stored, batch) = self.actor.actions, self.observations.checked(obs)
        if deterministic:
            noise = np.zeros((*batch, actions.noise_size), np.float32)
        else:
            noise = actions.draw_noise(np.random.default_rng(seed), batch)
        mask, memory = self._checked_mask(obs, mask, batch), self.checked_memory(state, batch)
        decision = self.decide_on_host(Moment(stored, mask, memory, noise))
        return actions.member(decision.action), decision.memory

    def _checked_mask(self, obs: Any, mask: Any, batch: tuple[int, ...]) -> Any:
        actions = self.actor.actions
        if mask is None and actions.choices and self.observations.holds_mask:
            mask = obs[MASK_KEY]
        if mask is None:
            if actions.choices and np.asarray(self.saw_masks):
                warnings.warn(
                    "This policy was trained with action masks, and has learned nothing of the "
                    "actions that they ruled out. Pass mask=.",
                    stacklevel=4,
                )
            return None
        if not actions.choices:
            raise SpaceError(f"A mask needs discrete actions, but the space is {actions.space}.")
        mask = actions.flat_mask(mask, batch)
        if not actions.has_legal(mask).all():
            raise SpaceError("The action mask leaves no legal action.")
        return mask


def example_features(observations: Observations, memory: bool) -> Features:
    """Those of one observation, for their shapes."""
    numbers = np.zeros(observations.numbers, np.float32) if observations.numbers else None
    features = observations.features(observations.blank((), np), numbers)
    return features._replace(memory=np.zeros(MEMORY_SIZE, np.float32) if memory else None)


@jax.jit
def _decide_rows(policy: Policy, moment: Moment) -> Decision:
    if jnp.ndim(moment.noise) == 3:
        return jax.lax.map(policy.decide, moment)
    return policy.decide(moment)


def _decide_compiled(policy: Policy, moment: Moment) -> Decision:
    return jax.tree.map(np.asarray, _decide_rows(policy, moment))
