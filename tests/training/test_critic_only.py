from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text

import surefoot
from tests.spaces import Sampling
from tests.training.test_any_env import SMALL


class Luck(gym.Env):
    """Pays 1 for repeating the cue, and ten times a number that the policy is not to see."""

    action_space = Discrete(2)

    def __init__(self, keys=("cue", "a_luck", "note")):
        spaces = {"cue": Discrete(2), "a_luck": Box(-1, 1, (1,)), "note": Text(5)}
        self.observation_space = Dict({key: spaces[key] for key in keys})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.luck = self.np_random.integers(2), self.np_random.uniform(-1, 1, 1)
        self.obs = {"cue": self.cue, "a_luck": self.luck, "note": "hello"}
        return {key: self.obs[key] for key in self.observation_space}, {}

    def step(self, action):
        return self.obs, (action == self.cue) + 10 * self.luck[0], True, False, {}


@pytest.mark.usefixtures("foreign_jax_code")
@pytest.mark.parametrize("algo", ["nac", "ppo"])
def test_the_critic_reads_them_and_the_policy_does_not_need_them(algo, tmp_path):
    run = surefoot.train(Luck, algo=algo, steps=5000, critic_only=["a_luck", "note"], out=tmp_path)
    values = run.value({"cue": [0, 0], "a_luck": [[-0.5], [0.5]]})
    assert values == pytest.approx([-4, 6], abs=0.5)
    policy = surefoot.load(tmp_path)
    assert policy.act({"cue": [0, 1]}).tolist() == [0, 1]
    assert policy.act({"cue": 1, "a_luck": np.nan}) == 1
    assert surefoot.export(policy, tmp_path / "p.onnx")["inputs"] == ["obs.cue"]
    deployed = surefoot.evaluate(policy, partial(Luck, ["cue"]))
    assert deployed.returns == surefoot.evaluate(policy, Luck).returns == run.evaluation.returns
    tuned = surefoot.train(partial(Luck, ["cue"]), start_from=run, updates=1, **SMALL)
    assert tuned.policy.act({"cue": 1}) == 1


def test_images_may_be_for_the_critic_alone():
    seen = Dict(image=Box(0, 255, (16, 16), np.uint8), rest=Box(0, 1, (1,)))
    run = surefoot.train(
        partial(Sampling, seen, Discrete(2)), critic_only="image", updates=2, **SMALL
    )
    assert (len(run.policy.actor.network.encoders), len(run.critic.network.encoders)) == (0, 1)


@pytest.mark.parametrize(
    ("env", "keys", "message"),
    [
        (Luck, [], r"\['note'\] is Text.*critic_only=\['note'\]"),
        (Luck, ["note", "luck"], "no 'luck'. Did you mean 'a_luck'"),
        (Luck, ["note", "a_luck", "cue"], "no key to read"),
        ("CartPole-v1", ["luck"], "keys of a Dict"),
    ],
)
def test_mistakes_are_named(env, keys, message):
    with pytest.raises(surefoot.SurefootError, match=message):
        surefoot.train(env, critic_only=keys)
