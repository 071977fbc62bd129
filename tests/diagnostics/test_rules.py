import re
from dataclasses import replace

import numpy as np
import pytest

import surefoot
from surefoot.algorithms import PPO, REINFORCE
from surefoot.cli.flags import parse, values_of
from surefoot.diagnostics.rules import diagnose
from tests.rows import made_up
from tests.toy_envs import constant_with_limit

FIXED = {"step_rule": "fixed", "learning_rate": 1.0}
FAULTS = {
    "no-reward-signal": {"reward": 0, "reward_spread": 0, "episode_return": 0},
    "step-too-large": {"kl": 2, "settings": FIXED},
    "step-too-small": {"kl": 1e-6, "settings": FIXED},
    "noise-dominated": {"noise_scale": 1e5, "episode_return": 5},
    "entropy-collapse": {"entropy": lambda done: 0.01 + (done < 0.1), "episode_return": 5},
    "critic-not-fitting": {"explained_variance": 0, "settings": {"epochs": 1, "minibatches": 1}},
    "actions-saturated": {"saturation": 0.95, "continuous": 1, "settings": {"exploration": "free"}},
    "regressed": {"episode_return": lambda done: 100 - 300 * (done - 0.55) ** 2},
    "still-improving": {"episode_return": lambda done: 100 * done},
}


@pytest.mark.parametrize("code", FAULTS)
def test_each_fault_gets_its_own_finding_and_flags_that_parse(code):
    (finding,) = diagnose(made_up(**FAULTS[code]))
    assert finding.code == code
    flags = re.search(r"train with (.*?)(, and without.*)?\.$", finding.advice)[1]
    command = parse(["train", "E", *flags.split()])
    for name, value in finding.settings.items():
        assert str(values_of(command)[name]) == str(value)


@pytest.mark.parametrize(
    "columns",
    [
        {},
        {"reward": 1, "reward_spread": 0},  # only the episodes' lengths vary
        {"noise_scale": None, "explained_variance": 0, "entropy": lambda done: 0.01 + (done < 0.2)},
        {"kl": lambda done: np.where(done < 0.2, 0.03, 1e-5)},
        {
            "episode_return": lambda done: (
                100 * np.minimum(3 * done, 1) - 30 * (abs(done - 0.7) < 0.1)
            )
        },
        {"count": 3, "kl": 9, "settings": FIXED},
    ],
    ids=["plain", "survival", "solved", "settled", "out of a dip", "too short to judge"],
)
def test_a_healthy_run_gets_none(columns):
    assert diagnose(made_up(**columns)) == []


def test_a_run_in_progress_is_expected_to_be_improving():
    assert diagnose(replace(made_up(**FAULTS["still-improving"]), is_finished=False)) == []


def test_the_advised_batch_is_the_noise_scale_where_the_budget_allows():
    (finding,) = diagnose(made_up(2000, noise_scale=8000, episode_return=5))
    assert finding.settings == {"rollout_steps": 1000}


def test_a_time_limit_that_was_given_is_suspected_even_if_episodes_end_sooner():
    given = {"env_kwargs": {"max_episode_steps": 5}}
    silent = FAULTS["no-reward-signal"] | {"episode_length": lambda done: 4 + done}
    (finding,) = diagnose(made_up(settings=given, **silent))
    assert finding.settings == {"env_kwargs": {"max_episode_steps": 50}}


@pytest.mark.parametrize(
    ("algorithm", "fault", "advice"),
    [
        (REINFORCE(), "noise-dominated", {"num_envs"}),
        (PPO(), "step-too-large", {"learning_rate", "target_kl"}),
        (object(), "entropy-collapse", set()),
    ],
)
def test_advice_follows_the_traits_whatever_the_name(algorithm, fault, advice):
    columns = FAULTS[fault] | {"settings": FAULTS[fault].get("settings", {}) | {"algo": "a.py:B"}}
    (finding,) = diagnose(made_up(algorithm=algorithm, **columns))
    assert finding.settings.keys() == advice


def test_a_real_run_gives_its_findings_in_python_and_in_a_notebook():
    run = surefoot.train(constant_with_limit, steps=10_000, gamma=0.9)
    assert [each.code for each in run.findings] == ["no-reward-signal"]
    assert "no-reward-signal" in run._repr_html_()
    frame = pytest.importorskip("pandas").DataFrame(run.metrics)
    assert frame["step"].iloc[-1] == 10_000
