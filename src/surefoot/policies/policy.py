"""From a raw observation to an action, normalizer included."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.typing import ArrayLike

from surefoot.envs.actions import Actions
from surefoot.envs.observations import MASK_KEY, Features, Observations, StoredObs
from surefoot.envs.sources import EnvSpec
from surefoot.envs.spaces import Group
from surefoot.errors import SettingError, SpaceError
from surefoot.math.arrays import host_zeros
from surefoot.math.running_stats import USUAL_PACE, Pace
from surefoot.math.trees import pytree, static
from surefoot.policies.actor import Actor, initial_log_std
from surefoot.policies.custom_network import CustomNetwork
from surefoot.policies.networks import Activation, Network
from surefoot.policies.normalizer import Normalizer, Standardizer
from surefoot.user_code import Code


class PolicyInput(NamedTuple):
    """All that one action depends on, with any leading axes."""

    obs: StoredObs
    """Raw for `apply_on_host`, and after `Policy.shift` for `apply`."""
    mask: Array | None
    memory: Array | None
    noise: Float[Array, "*batch noise"]
    """Zero gives the likeliest action."""
    perturbation: Float[Array, "*batch noise"] | None = None
    """Moves the env's action, in stds, but not the recorded sample. To the algorithm it is part of
    the env, so likelihoods stay right however perturbations are correlated in time."""


class PolicyOutput(NamedTuple):
    sample: Array
    """The distribution's sample, which the algorithm learns from."""
    action: tuple[Array, ...]
    """What the env gets: a value for each leaf of its space."""
    memory: Array | None


class Origin(NamedTuple):
    run: str
    """The name of its folder. Empty if it has none."""
    env: str
    step: int


@pytree
class Privileged:
    """The `critic_only` part of the observations."""

    normalizer: Normalizer
    observations: Observations = static()


@pytree
class Policy:
    """A trained or training policy. It is a pytree, and needs no env."""

    actor: Actor
    """The trainable weights."""
    normalizer: Normalizer
    """Scales observations by what training has seen of them."""
    saw_masks: Array
    """Whether any action was ruled out in training."""
    observations: Observations = static()
    privileged: Privileged | None = None
    stochastic: bool = field(default=False, metadata={"static": True})
    """Whether it samples its actions unless told otherwise, since that evaluated clearly better."""

    @classmethod
    def create(
        cls,
        observations: Observations,
        actions: Actions,
        hidden: Sequence[int],
        rng: np.random.Generator,
        *,
        lstm_size: int = 0,
        module: Code | None = None,
        activation: Activation = "tanh",
        privileged: Observations | None = None,
    ) -> Self:
        network: Network | CustomNetwork
        if module is None:
            network = Network.create(
                observations, hidden, actions.outputs, rng, lstm_size, 0, activation
            )
        else:
            network = CustomNetwork.create(module, "actor", observations, actions.outputs)
        size = actions.continuous
        log_std = host_zeros(size) + initial_log_std(size) if size else None
        normalizer = Normalizer.empty(observations)
        saw_masks = host_zeros(()).astype(bool)
        more = Privileged(Normalizer.empty(privileged), privileged) if privileged else None
        return cls(Actor(network, log_std, actions), normalizer, saw_masks, observations, more)

    @property
    def actions(self) -> Actions:
        return self.actor.actions

    @cached_property
    def critic_observations(self) -> Observations:
        """All that a `Trajectory` stores, which `Features.joined` gives a critic."""
        if self.privileged is None:
            return self.observations
        own, more = self.observations.space, self.privileged.observations.space
        assert isinstance(own, Group) and isinstance(more, Group)
        return Observations(Group(own.keys + more.keys, own.parts + more.parts, is_dict=True))

    @property
    def hidden(self) -> tuple[int, ...] | None:
        """Widths of the hidden layers, or None for the user's own network."""
        return self.actor.network.hidden if isinstance(self.actor.network, Network) else None

    @property
    def activation(self) -> Activation:
        return self.actor.network.activation if isinstance(self.actor.network, Network) else "tanh"

    @cached_property
    def lstm_size(self) -> int:
        """Cells in the LSTM, or 0 without one. A `state` has twice as many numbers."""
        network = self.actor.network
        return network.lstm.size if isinstance(network, Network) and network.lstm else 0

    @property
    def memory_size(self) -> int:
        return 2 * self.lstm_size

    def sampling(self, stochastic: bool) -> Self:
        """The same policy, with this as its default."""
        return replace(self, stochastic=stochastic).with_origin(self.origin)

    @property
    def origin(self) -> Origin | None:
        """The `run`, `env` and `step` that it comes from, once it has been handed back."""
        return vars(self).get("_origin")

    def with_origin(self, origin: Origin | None) -> Self:
        # It is no field, so that policies from different runs still have one tree structure.
        vars(labelled := replace(self))["_origin"] = origin
        return labelled

    def act(
        self,
        obs: Any,
        *,
        mask: Any = None,
        deterministic: bool | None = None,
        seed: int | None = None,
    ) -> Any:
        """Choose an action.

        Args:
            obs: One raw observation, or a batch of them.
            mask: True for each legal option, flat or nested as the action space is.
            deterministic: Take the likeliest action, or else sample. Left out, see `stochastic`.
            seed: Makes sampling repeatable.

        Returns:
            A member of the action space, or a batch of them.
        """
        if self.lstm_size:
            warnings.warn(
                "This policy has a memory, which act() starts afresh on every call. "
                "Carry it with: action, state = policy.step(obs, state)",
                stacklevel=2,
            )
        return self._act(obs, None, mask, deterministic, seed)[0]

    def step(
        self,
        obs: Any,
        state: ArrayLike | None = None,
        *,
        mask: Any = None,
        deterministic: bool | None = None,
        seed: int | None = None,
    ) -> tuple[Any, Array | None]:
        """As `act`, and also return the state to pass next time. None, or zeros, starts afresh."""
        return self._act(obs, state, mask, deterministic, seed)

    def features(
        self, obs: StoredObs, mask: Array | None = None, memory: Array | None = None
    ) -> Features:
        """Normalize observations, as a `Trajectory` stores them, for the actor and the critic."""
        own, *more = (normalizer(*part) for normalizer, *part in self._parts(obs))
        return own._replace(mask=mask, memory=memory, privileged=more[0] if more else None)

    @property
    def statistics(self) -> dict[str, Any]:
        """The fields that follow what training has seen, and are not trained."""
        return {name: getattr(self, name) for name in ("normalizer", "privileged", "saw_masks")}

    def visible(self, obs: StoredObs) -> StoredObs:
        """Without the `critic_only` leaves."""
        return obs[: len(self.observations.leaves)]

    def shift(self, raw: StoredObs) -> StoredObs:
        return sum((normalizer.shift(*part) for normalizer, *part in self._parts(raw)), ())

    @property
    def shifts(self) -> bool:
        return any(each.shifts for each in self._standardizers)

    def shifts_like(self, other: Self) -> bool:
        pairs = zip(self._standardizers, other._standardizers, strict=True)
        return all(own.shifts_like(others) for own, others in pairs)

    def observing(self, raw: StoredObs, pace: Pace = USUAL_PACE) -> Self:
        """With these rows, which are NumPy's, added to its normalizers."""
        own, *more = (
            normalizer.update(kind, rows, pace) for normalizer, kind, rows in self._parts(raw)
        )
        privileged = self.privileged
        if privileged and more:
            privileged = replace(privileged, normalizer=more[0])
        return replace(self, normalizer=own, privileged=privileged)

    def decode(self, sample: Array) -> tuple[Array, ...]:
        return self.actions.decode(sample)

    def apply(self, inputs: PolicyInput) -> PolicyOutput:
        obs, mask, memory, noise, perturbation = inputs
        distribution, memory = self.actor.step(self.features(obs, mask, memory))
        sample = distribution.sample(noise)
        sent = sample if perturbation is None else distribution.sample(noise + perturbation)
        return PolicyOutput(sample, self.decode(sent), memory)

    @cached_property
    def apply_on_host(self) -> Callable[[PolicyInput], PolicyOutput]:
        # With leading axes [rows, 1], every row has its own matrix products, so that rounding does
        # not depend on how many rows go together.
        on_host = jax.tree.map(np.asarray, self)
        is_builtin = isinstance(self.actor.network, Network)
        apply = on_host.apply if is_builtin else partial(_apply_compiled, self)
        if is_builtin and not on_host.shifts:
            return apply
        return lambda inputs: apply(inputs._replace(obs=on_host.shift(inputs.obs)))

    def reading(self, spec: EnvSpec) -> EnvSpec:
        """The env as this policy reads it, which is without any keys that it was not trained on."""
        own, given = self.observations.space, spec.observations.space
        if isinstance(own, Group) and isinstance(given, Group) and {*own.keys} <= {*given.keys}:
            spec = spec.with_critic_only({*given.keys, *spec.unreadable} - {*own.keys})
        if sequences := self.critic_observations.sequences:
            spec = spec.with_sequence_limit(sequences[0].limit)
        self.require_spaces(spec.visible, spec.actions)
        return spec

    def require_spaces(self, observations: Observations, actions: Actions) -> None:
        for role, own, other in (
            ("observation", self.observations.space, observations.space),
            ("action", self.actions.space, actions.space),
        ):
            if own != other:
                raise SpaceError(f"The policy's {role} space is {own}, but the env's is {other}.")

    def checked_memory(self, state: ArrayLike | None, batch: tuple[int, ...]) -> Array | None:
        if not self.lstm_size:
            return None
        shape = (*batch, self.memory_size)
        memory: Any = np.asarray(np.zeros(shape) if state is None else state, np.float32)
        if memory.shape != shape:
            raise SettingError(f"The state must have shape {shape}, but has {memory.shape}.")
        return memory

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "apply_on_host"}

    @property
    def _standardizers(self) -> list[Standardizer]:
        more = self.privileged.normalizer.standardizers if self.privileged else []
        return self.normalizer.standardizers + more

    def _parts(self, obs: StoredObs) -> list[tuple[Any, Observations, StoredObs]]:
        """The actor's, then the critic's own if `obs` has them."""
        own, more = self.visible(obs), self.privileged
        parts = [(self.normalizer, self.observations, own)]
        if more and len(obs) > len(own):
            parts.append((more.normalizer, more.observations, obs[len(own) :]))
        return parts

    def _act(
        self,
        obs: Any,
        state: ArrayLike | None,
        mask: Any,
        deterministic: bool | None,
        seed: int | None,
    ) -> tuple[Any, Array | None]:
        actions, (stored, batch) = self.actor.actions, self.observations.checked(obs)
        samples = self.stochastic if deterministic is None else not deterministic
        noise = actions.draw_noise(np.random.default_rng(seed) if samples else None, batch)
        mask, memory = self._checked_mask(obs, mask, batch), self.checked_memory(state, batch)
        output = self.apply_on_host(PolicyInput(stored, mask, memory, noise))
        return actions.member(output.action), output.memory

    def _checked_mask(self, obs: Any, mask: Any, batch: tuple[int, ...]) -> Array | None:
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
        flat = actions.flat_mask(mask, batch)
        if not actions.has_legal(flat).all():
            raise SpaceError("The action mask leaves no legal action.")
        return flat


@jax.jit
def _apply_by_row(policy: Policy, inputs: PolicyInput) -> PolicyOutput:
    is_by_row = jnp.ndim(inputs.noise) == 3
    return jax.lax.map(policy.apply, inputs) if is_by_row else policy.apply(inputs)


def _apply_compiled(policy: Policy, inputs: PolicyInput) -> PolicyOutput:
    return jax.tree.map(np.asarray, _apply_by_row(policy, inputs))
